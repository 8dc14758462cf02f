# A claim checker, from the default one, on 2 CPU cores. docs/results.md has the time and the scores.
#
#   accelerate launch recipes/checker.py --config recipes/configs/checker_cpu.yaml \
#       --train_file defacto/train.jsonl --validation_file defacto/validation.jsonl
output_dir: runs/checker
trained_layers: 6
bf16_if_supported: true
# People accept many names that a source only implies, and the trained model learns which.
name_penalty: 1.0

# One pair a pass wastes the least on padding.
num_train_epochs: 1
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
learning_rate: 4.0e-5

eval_strategy: epoch
save_total_limit: 1
