# Stage two on whole privacy policies, from the model of pd_sum_cpu_sft.yaml. Sized for 2 CPU cores.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/pd_sum_cpu_ppo.yaml \
#       --train_file pd_sum/train.csv --validation_file pd_sum/validation.csv
model_name_or_path: runs/pd-sum-sft
output_dir: runs/pd-sum-ppo
freeze_encoder: true

rewards: [rouge_l=2, conciseness, entity=0.5, src_p]
kl_coef: 0.005
# Summaries of 200 tokens: the score must reach far back, and some references are longer than the limit.
lam: 1.0
missing_eos_penalty: 0.2

max_steps: 60
per_device_train_batch_size: 1
num_generations: 4
gradient_accumulation_steps: 2
num_ppo_epochs: 1
learning_rate: 1.0e-5

eval_steps: 20
save_total_limit: 2
