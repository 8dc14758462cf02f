# Stage one on DialogSum, from flan-t5-base, on 2 CPU cores.
# The settings are untuned, and their gain has not been measured.
#
#   accelerate launch recipes/sft.py --config recipes/configs/dialogsum_claims_sft.yaml \
#       --train_file dialogsum/train.jsonl --validation_file dialogsum/validation.jsonl
model_name_or_path: google/flan-t5-base
output_dir: runs/dialogsum-claims-sft
freeze_encoder: true
bf16_if_supported: true

max_source_length: 512
max_target_length: 96
generation_num_beams: 4
generation_length_penalty: 1.0
generation_no_repeat_ngram_size: 3

num_train_epochs: 1
per_device_train_batch_size: 8
learning_rate: 2.0e-4
warmup_steps: 10

eval_strategy: epoch
per_device_eval_batch_size: 16
save_total_limit: 1
