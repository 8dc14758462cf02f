# One GPU, in fp32. Add --bf16 to the recipe's options for mixed precision.
#
#   accelerate launch --config_file accelerate_configs/single_gpu.yaml recipes/sft.py --config ...
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
mixed_precision: "no"
