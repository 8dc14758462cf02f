# A process for each GPU of one machine, each with the whole model. Set --num_processes to the number of GPUs.
#
#   accelerate launch --config_file accelerate_configs/multi_gpu.yaml recipes/sft.py --config ... --bf16
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
num_machines: 1
mixed_precision: "no"
