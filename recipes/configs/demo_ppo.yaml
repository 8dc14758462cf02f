# Stage two of `make demo`, from the model of demo_sft.yaml, on the default rewards and 2 CPU cores.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/demo_ppo.yaml
model_name_or_path: runs/demo/sft
train_file: examples/policies/train.jsonl
validation_file: examples/policies/validation.jsonl
output_dir: runs/demo/ppo
freeze_encoder: true

max_steps: 12
per_device_train_batch_size: 4
learning_rate: 2.0e-4
lr_scheduler_type: linear

eval_steps: 12
per_device_eval_batch_size: 16
save_only_model: true
