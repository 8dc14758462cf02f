# DeepSpeed's ZeRO-3: weights, gradients and optimizer state are sharded. It needs `pip install deepspeed`.
# Set --num_processes to the number of GPUs. Accumulation and clipping are the recipe's options.
#
#   accelerate launch --config_file accelerate_configs/deepspeed_zero3.yaml recipes/ppo.py --config ... --bf16
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: 2
num_machines: 1
mixed_precision: "no"
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: none
  offload_param_device: none
  zero3_init_flag: false
