# Stage one on XSum, sized for 1,000 rows on 2 CPU cores. docs/results.md has the time and the scores.
#
#   accelerate launch recipes/sft.py --config recipes/configs/xsum_cpu_sft.yaml \
#       --train_file xsum/train.jsonl --validation_file xsum/validation.jsonl
model_name_or_path: facebook/bart-base
output_dir: runs/xsum-sft

max_source_length: 384
max_target_length: 64
freeze_encoder: true

# On validation rows, a second epoch made no clear difference.
num_train_epochs: 1
per_device_train_batch_size: 8
learning_rate: 1.0e-4
warmup_steps: 10

# 100 validation rows are too few to choose a checkpoint by, so the last checkpoint is kept.
eval_steps: 125
per_device_eval_batch_size: 25
generation_num_beams: 1
save_total_limit: 2

# This is the quick way: no claim is checked, and every row is trained on.
checker: none
validation_split_percentage: 0
