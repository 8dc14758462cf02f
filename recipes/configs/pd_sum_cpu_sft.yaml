# Stage one on privacy policies of any length, with the extractor of eepd_cpu.yaml.
# Sized for about 220 policies on 2 CPU cores.
# docs/results.md has the time and the scores.
#
#   accelerate launch recipes/sft.py --config recipes/configs/pd_sum_cpu_sft.yaml \
#       --train_file pd_sum/train.csv --validation_file pd_sum/validation.csv
model_name_or_path: facebook/bart-large-cnn
output_dir: runs/pd-sum-sft
extractor: eepd:runs/eepd

# The model drops about an eighth of the words that it reads.
pick_ratio: 1.5
max_target_length: 448
freeze_encoder: true
use_peft: true
lora_dropout: 0.0

# The model copies picked sentences well as tokens. Its src_p is 99 without the copy head, repair and unlikelihood.
copy_head: none
repair_references: false
unlikelihood_weight: 0
ce_weight: 0.5
tp_reduction: mean

num_train_epochs: 1
per_device_train_batch_size: 2
learning_rate: 4.0e-4
warmup_steps: 10

generation_num_beams: 1
# Policies repeat their phrases, and n-gram blocking makes the model invent other endings for those phrases.
generation_no_repeat_ngram_size: 0

eval_steps: 110
per_device_eval_batch_size: 25
save_total_limit: 2

# This is the quick way: no claim is checked, and every row is trained on.
checker: none
validation_split_percentage: 0
