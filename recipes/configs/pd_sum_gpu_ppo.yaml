# Stage two with the EROS authors' rewards and PPO settings, from the model of pd_sum_gpu_sft.yaml. eros samples, where
# the authors decoded greedily. This config has not been run on a GPU.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/pd_sum_gpu_ppo.yaml \
#       --train_file pd_sum/train.csv --validation_file pd_sum/validation.csv
model_name_or_path: runs/pd-sum-sft
output_dir: runs/pd-sum-ppo

rewards:
  - rouge_l
  - conciseness
  - {name: entity, args: {supported_only: false}}
entity_beta: 0.2

learning_rate: 5.41e-6
lr_scheduler_type: constant
kl_coef: 0.1
gamma: 0.99
per_device_train_batch_size: 8
num_generations: 1
num_ppo_epochs: 4

gradient_accumulation_steps: 8
freeze_encoder: false # The papers train all weights.
bf16: true
activation_checkpointing: true
save_total_limit: 2
