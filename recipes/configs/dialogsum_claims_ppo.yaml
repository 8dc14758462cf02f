# Stage two by PPO on DialogSum, from the model of dialogsum_claims_sft.yaml, on 2 CPU cores.
# The settings are untuned, and their gain has not been measured.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/dialogsum_claims_ppo.yaml \
#       --train_file dialogsum/train.jsonl --validation_file dialogsum/validation.jsonl
model_name_or_path: runs/dialogsum-claims-sft
output_dir: runs/dialogsum-claims-ppo
freeze_encoder: true
bf16_if_supported: true

rewards: [claims, rouge_l=3, coverage=0.5, density, fluency]
temperature: 0.6
kl_coef: 0.02

max_steps: 64
per_device_train_batch_size: 5
num_generations: 4
num_ppo_epochs: 1
learning_rate: 2.0e-4
warmup_steps: 4
lr_scheduler_type: linear

eval_steps: 64
per_device_eval_batch_size: 16
save_total_limit: 1
