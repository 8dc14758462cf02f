# Stage two by PPO on XSum, from the model of xsum_claims_sft.yaml, on 2 CPU cores.
# docs/results.md has the time and the scores.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/xsum_claims_ppo.yaml \
#       --train_file xsum/train.jsonl --validation_file xsum/validation.jsonl
model_name_or_path: runs/xsum-claims-sft
output_dir: runs/xsum-claims-ppo
freeze_encoder: true
bf16_if_supported: true

rewards: [claims, src_p=0.5, rouge_l=2, coverage=0.5, density, fluency]
temperature: 0.6
kl_coef: 0.02

max_steps: 100
per_device_train_batch_size: 6
num_generations: 4
num_ppo_epochs: 1
learning_rate: 2.0e-4
warmup_steps: 4
lr_scheduler_type: linear

eval_steps: 100
per_device_eval_batch_size: 16
save_total_limit: 1
