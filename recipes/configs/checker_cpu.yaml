# Fine-tune the default claim checker on 2 CPU cores. The settings were chosen for DeBERTa-v3-base, a third of its size.
#
#   accelerate launch recipes/checker.py --config recipes/configs/checker_cpu.yaml \
#       --train_file defacto/train.jsonl --validation_file defacto/validation.jsonl
output_dir: runs/checker
trained_layers: 6
bf16_if_supported: true

# A batch of one pair wastes no time on padding.
num_train_epochs: 1
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
learning_rate: 4.0e-5

eval_strategy: epoch
save_total_limit: 1
