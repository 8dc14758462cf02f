# A claim checker, from the default one, on 2 CPU cores. Its settings were chosen for the model without the adapter.
#
#   accelerate launch recipes/checker.py --config recipes/configs/checker_cpu.yaml \
#       --train_file defacto/train.jsonl --validation_file defacto/validation.jsonl
output_dir: runs/checker
trained_layers: 6
bf16_if_supported: true

# One pair a pass wastes the least on padding.
num_train_epochs: 1
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
learning_rate: 4.0e-5

eval_strategy: epoch
save_total_limit: 1
