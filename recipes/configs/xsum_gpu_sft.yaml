# Stage one on XSum, from the Hub. The settings are untuned, and have not been run on a GPU.
#
#   accelerate launch recipes/sft.py --config recipes/configs/xsum_gpu_sft.yaml
model_name_or_path: facebook/bart-large
output_dir: runs/xsum-gpu-sft
dataset_name: EdinburghNLP/xsum
dataset_validation_split: validation[:500]
skip_blank_rows: true

max_source_length: 1024
max_target_length: 64
check_references: false # The papers train on every reference.

num_train_epochs: 3
per_device_train_batch_size: 8
gradient_accumulation_steps: 4
learning_rate: 3.0e-5
warmup_steps: 500
freeze_encoder: false # The papers train all weights.
bf16: true

eval_steps: 0.1
save_total_limit: 2
