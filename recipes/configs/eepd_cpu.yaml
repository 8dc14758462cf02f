# The privacy entity extractor on PD-Sum's spans, on 2 CPU cores. docs/results.md has the time and the scores.
#
#   accelerate launch recipes/extractor.py --config recipes/configs/eepd_cpu.yaml \
#       --train_file spans/train.json --validation_file spans/validation.json
model_name_or_path: FacebookAI/roberta-base
output_dir: runs/eepd
freeze_embeddings: true

# Three sentences in four have no entity. Each epoch trains on a different quarter of those sentences.
empty_sentence_share: 0.25
class_weight_power: 0.5
num_train_epochs: 4
per_device_train_batch_size: 16
learning_rate: 6.0e-5
head_learning_rate: 1.0e-3

eval_steps: 0.25
save_total_limit: 2
