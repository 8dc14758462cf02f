# Stage one on XSum, from flan-t5-base, on 2 CPU cores. That model has seen XSum's training set.
# docs/results.md has the time, and the scores after stage two.
#
#   accelerate launch recipes/sft.py --config recipes/configs/xsum_claims_sft.yaml \
#       --train_file xsum/train.jsonl --validation_file xsum/validation.jsonl
model_name_or_path: google/flan-t5-base
output_dir: runs/xsum-claims-sft
freeze_encoder: true
bf16_if_supported: true

max_source_length: 384
max_target_length: 64
generation_num_beams: 4
generation_length_penalty: 1.0
generation_no_repeat_ngram_size: 3

num_train_epochs: 1
per_device_train_batch_size: 8
learning_rate: 1.0e-4
warmup_steps: 10

eval_strategy: epoch
per_device_eval_batch_size: 16
save_total_limit: 1
