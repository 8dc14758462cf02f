# Stage two on CNN/DailyMail, from the Hub. The settings are untuned, and have not been run on a GPU.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/cnndm_gpu_ppo.yaml
model_name_or_path: runs/cnndm-gpu-sft
output_dir: runs/cnndm-gpu-ppo
dataset_name: abisee/cnn_dailymail
dataset_config: "3.0.0"
dataset_validation_split: validation[:500]
skip_blank_rows: true

rewards: [rouge_l=2, conciseness, entity, src_p]
kl_coef: 0.01
lam: 1.0

max_steps: 1000
per_device_train_batch_size: 16
num_generations: 4
gradient_accumulation_steps: 4
num_ppo_epochs: 1
learning_rate: 5.0e-6
freeze_encoder: false # The papers train all weights.
bf16: true

eval_steps: 0.1
save_total_limit: 2
