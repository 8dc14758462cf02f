# Plain fine-tuning, with none of eros's method: the baseline that docs/results.md compares with.
#
#   accelerate launch recipes/sft.py --config recipes/configs/plain_sft.yaml --train_file train.csv
output_dir: runs/plain

# The loss is the cross-entropy of the references as they are written.
copy_head: none
ce_weight: 1
repair_references: false
check_references: false
name_speakers: false
adapter_weight: 1
