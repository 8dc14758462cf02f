# Stage one on PubMed, from the Hub. The settings are untuned, and have not been run on a GPU.
#
#   accelerate launch recipes/sft.py --config recipes/configs/pubmed_gpu_sft.yaml
model_name_or_path: facebook/bart-large
output_dir: runs/pubmed-gpu-sft
dataset_name: ccdv/pubmed-summarization
dataset_config: document
dataset_validation_split: validation[:500]
skip_blank_rows: true
# This data is lower-cased, so the default tagger misses most names. Set `extractor` to one made for such text.

max_source_length: 8192
max_target_length: 384
check_references: false # The papers train on every reference.

num_train_epochs: 2
per_device_train_batch_size: 1
gradient_accumulation_steps: 16
learning_rate: 3.0e-5
warmup_steps: 500
freeze_encoder: false # The papers train all weights.
bf16: true
activation_checkpointing: true

eval_steps: 0.1
save_total_limit: 2
