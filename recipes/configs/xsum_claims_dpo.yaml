# Stage two by DPO on XSum, from the model of xsum_claims_sft.yaml, on 2 CPU cores.
# docs/results.md has the time and the scores.
#
#   accelerate launch recipes/dpo.py --config recipes/configs/xsum_claims_dpo.yaml \
#       --train_file xsum/train.jsonl --validation_file xsum/validation.jsonl
model_name_or_path: runs/xsum-claims-sft
output_dir: runs/xsum-claims-dpo
freeze_encoder: true
bf16_if_supported: true

rewards: [claims, src_p=1.5, entity=0.5, rouge_l=2, coverage, density, fluency]
num_generations: 4
temperature: 0.6

loss_type: [sigmoid, sft]
loss_weights: [1.0, 0.2]
num_train_epochs: 1
per_device_train_batch_size: 8
learning_rate: 2.0e-4
warmup_steps: 4

eval_strategy: epoch
per_device_eval_batch_size: 16
save_total_limit: 1
