# Stage two on DialogSum, by TRL's GRPO, from the model of dialogsum_chat_sft.yaml, on 2 CPU cores.
# docs/results.md has the time and the scores.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/dialogsum_chat_ppo.yaml \
#       --train_file dialogsum/train.jsonl --validation_file dialogsum/validation.jsonl
model_name_or_path: runs/dialogsum-chat-sft
output_dir: runs/dialogsum-chat-ppo
use_peft: true
lora_target_modules: ['.*layers\.(1[89]|2\d)\..*_proj'] # Only the top 12 of 30 layers, to shorten the backward pass.
bf16_if_supported: true

rewards: [claims, rouge_l=3, density]
temperature: 0.7
kl_coef: 0.0

max_steps: 32
per_device_train_batch_size: 4
num_generations: 4
gradient_accumulation_steps: 4
learning_rate: 6.0e-4
warmup_steps: 2
lr_scheduler_type: linear

eval_steps: 32
per_device_eval_batch_size: 16
save_total_limit: 1
