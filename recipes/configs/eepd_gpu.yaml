# The extractor with the EROS authors' encoder and longest span. The other settings are ours.
# This config has not been run on a GPU.
#
#   accelerate launch recipes/extractor.py --config recipes/configs/eepd_gpu.yaml \
#       --train_file spans/train.json --validation_file spans/validation.json
model_name_or_path: google-bert/bert-large-cased
output_dir: runs/eepd
max_span_words: 10

num_train_epochs: 8
learning_rate: 2.0e-5
bf16: true

eval_strategy: epoch
save_total_limit: 2
