# Stage one for an 8B chat model, with LoRA, on GPUs of 40 GB or more. Each GPU holds a full copy of the model.
# Untested: neither this model nor a GPU has been tried.
#
#   accelerate launch --config_file accelerate_configs/multi_gpu.yaml recipes/sft.py \
#       --config recipes/configs/chat_8b_sft.yaml --train_file train.csv --validation_file validation.csv
model_name_or_path: Qwen/Qwen3-8B
output_dir: runs/chat-8b-sft
use_peft: true
bf16: true
activation_checkpointing: true

max_source_length: 4096
max_target_length: 256

num_train_epochs: 1
per_device_train_batch_size: 2
gradient_accumulation_steps: 4
learning_rate: 1.0e-4
warmup_steps: 0.03

per_device_eval_batch_size: 4
save_total_limit: 2
