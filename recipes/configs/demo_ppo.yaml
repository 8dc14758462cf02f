# Stage two of `make demo`, from the model of demo_sft.yaml, on 2 CPU cores.
#
#   accelerate launch recipes/ppo.py --config recipes/configs/demo_ppo.yaml
model_name_or_path: runs/demo/sft
train_file: examples/policies/train.jsonl
validation_file: examples/policies/validation.jsonl
output_dir: runs/demo/ppo
freeze_encoder: true

rewards: [claims, rouge_l=4, entity, examples/plugins/no_repeats.py:no_repeats]
kl_coef: 0.02

max_steps: 6
per_device_train_batch_size: 4
num_generations: 4
num_ppo_epochs: 1
learning_rate: 3.0e-5

eval_steps: 6
per_device_eval_batch_size: 16
save_only_model: true
