# Stage one of `make demo`: the bundled, model-written policies, on 2 CPU cores.
#
#   accelerate launch recipes/sft.py --config recipes/configs/demo_sft.yaml
model_name_or_path: facebook/bart-base
train_file: examples/policies/train.jsonl
validation_file: examples/policies/validation.jsonl
output_dir: runs/demo/sft

max_target_length: 64
freeze_encoder: true
relevance_weight: 0.3

num_train_epochs: 1
per_device_train_batch_size: 8
learning_rate: 1.0e-4

eval_steps: 0.5
per_device_eval_batch_size: 16
generation_num_beams: 1
save_only_model: true
