# Stage one on DialogSum for a small chat model, with LoRA, on 2 CPU cores.
# docs/results.md has the time and the scores.
#
#   accelerate launch recipes/sft.py --config recipes/configs/dialogsum_chat_sft.yaml \
#       --train_file dialogsum/train.jsonl --validation_file dialogsum/validation.jsonl
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: runs/dialogsum-chat-sft
use_peft: true
lora_target_modules: ['.*layers\.(1[89]|2\d)\..*_proj'] # Only the top 12 of 30 layers, to shorten the backward pass.
lora_dropout: 0.0
bf16_if_supported: true

prompt: "{document}\n\nSummarize the conversation."
max_source_length: 448
max_target_length: 80
ce_weight: 0.8
tp_reduction: mean
repair_references: false

num_train_epochs: 1
per_device_train_batch_size: 1 # On a CPU, padding costs more than a batch saves.
gradient_accumulation_steps: 4
learning_rate: 1.0e-3
warmup_steps: 8

eval_strategy: epoch
per_device_eval_batch_size: 16
save_total_limit: 1

# This is the quick way: no claim is checked, and every row is trained on.
checker: none
validation_split_percentage: 0
