# The adapter of the default checker.
# rewards/eros_rewards/claims/shipped/README.md says how its rows are made and how it is packed.
model_name_or_path: MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli
output_dir: runs/checker-shipped
sentence_encoder: sentence-transformers/all-MiniLM-L6-v2
synthetic_errors: 0 # The rows already include errors.

# This adapter takes 7.1 MB in half precision.
use_peft: true
lora_r: 16
lora_alpha: 32
trained_layers: 12
disable_dropout: true
bf16_if_supported: true

# A batch of one pair wastes no time on padding.
num_train_epochs: 1
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
learning_rate: 3.0e-4
warmup_steps: 15

eval_strategy: epoch
save_steps: 0.25
load_best_model_at_end: false
