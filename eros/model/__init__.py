"""Builds SpanCopy on a pretrained model, with backbones, heads and LoRA, and loads and saves the result."""
