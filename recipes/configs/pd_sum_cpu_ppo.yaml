# Stage two on privacy policies, from the model of pd_sum_cpu_sft.yaml, on 2 CPU cores.
# docs/results.md has the time and the scores.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/pd_sum_cpu_ppo.yaml \
#       --train_file pd_sum/train.csv --validation_file pd_sum/validation.csv
model_name_or_path: runs/pd-sum-sft
output_dir: runs/pd-sum-ppo
freeze_encoder: true
use_peft: true

rewards: [rouge_l=4, conciseness=0.5, entity, src_p]
kl_coef: 0.005
# Summaries have about 200 tokens, so the advantage must reach far back. Some references exceed the length limit,
# so a missing end token is penalized only lightly.
lam: 1.0
missing_eos_penalty: 0.2

max_steps: 16
per_device_train_batch_size: 4
num_generations: 4
gradient_accumulation_steps: 4
num_ppo_epochs: 1
learning_rate: 2.0e-4
lr_scheduler_type: linear

eval_steps: 16
per_device_eval_batch_size: 25
save_total_limit: 2
checker: none
