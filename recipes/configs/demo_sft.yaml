# Stage one of `make demo`: the bundled, model-written policies, on 2 CPU cores.
#
#   accelerate launch recipes/sft.py --config recipes/configs/demo_sft.yaml
model_name_or_path: google/flan-t5-small
train_file: examples/policies/train.jsonl
validation_file: examples/policies/validation.jsonl
output_dir: runs/demo/sft

# With all 240 rows the model writes every reference, and leaves stage two nothing to show.
max_train_samples: 48
num_train_epochs: 2
max_target_length: 64

per_device_train_batch_size: 8
learning_rate: 7.0e-4

eval_strategy: epoch
per_device_eval_batch_size: 16
generation_num_beams: 1
logging_steps: 2
save_only_model: true
checker: none # These references are true by construction, and checking them would double the stage's time.
