# Stage one with the EROS authors' lambda and form of the penalty, on uncut policies. The other settings are ours.
# This config has not been run on a GPU.
#
#   accelerate launch recipes/sft.py --config recipes/configs/pd_sum_gpu_sft.yaml \
#       --train_file pd_sum/train.csv --validation_file pd_sum/validation.csv
model_name_or_path: facebook/bart-large-cnn
output_dir: runs/pd-sum-sft
extractor: eepd:runs/eepd

max_source_length: 16384
max_target_length: 512
check_references: false # The papers train on every reference.

ce_weight: 0.5
tp_reduction: sum
tp_supported_only: false
unlikelihood_weight: 0
repair_references: false

num_train_epochs: 5
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
learning_rate: 3.0e-5
warmup_steps: 0.05
freeze_encoder: false # The papers train all weights.
bf16: true
activation_checkpointing: true

save_total_limit: 2
