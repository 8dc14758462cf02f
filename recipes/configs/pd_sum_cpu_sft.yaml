# Stage one on whole privacy policies, with the extractor of eepd_cpu.yaml. Sized for about 220 policies on 2 CPU cores.
#
#   accelerate launch recipes/sft.py --config recipes/configs/pd_sum_cpu_sft.yaml \
#       --train_file pd_sum/train.csv --validation_file pd_sum/validation.csv
model_name_or_path: facebook/bart-base
output_dir: runs/pd-sum-sft
extractor: eepd:runs/eepd

max_source_length: 16384
max_target_length: 384
freeze_encoder: true

# One policy at a time: their lengths differ too much to pad.
num_train_epochs: 3
per_device_train_batch_size: 1
gradient_accumulation_steps: 4
learning_rate: 1.0e-4
warmup_steps: 0.05

eval_steps: 0.334
generation_num_beams: 1
save_total_limit: 2
