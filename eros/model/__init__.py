"""SpanCopy on a pretrained model: backbones, heads, LoRA, loading and saving."""
