"""Fine-tuning a claim checker."""
