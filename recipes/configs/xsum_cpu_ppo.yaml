# Stage two on XSum, from the model of xsum_cpu_sft.yaml, on 2 CPU cores. docs/results.md has the time and the scores.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/xsum_cpu_ppo.yaml \
#       --train_file xsum/train.jsonl --validation_file xsum/validation.jsonl
model_name_or_path: runs/xsum-sft
output_dir: runs/xsum-ppo
freeze_encoder: true

rewards: [rouge_l=4, conciseness, entity=2, src_p=1.5, repetition]
temperature: 0.7
kl_coef: 0.02

max_steps: 75
per_device_train_batch_size: 4
num_generations: 4
num_ppo_epochs: 1
num_mini_batches: 1
learning_rate: 3.0e-5
lr_scheduler_type: linear

eval_steps: 75
per_device_eval_batch_size: 25
save_total_limit: 2
checker: none
