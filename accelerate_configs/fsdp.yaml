# FSDP2: the weights, their gradients and the optimizer state are sharded, layer by layer.
# Set --num_processes to the number of GPUs, and fsdp_offload_params to true to keep the shards on the CPU.
#
#   accelerate launch --config_file accelerate_configs/fsdp.yaml recipes/ppo.py --config ... --bf16
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_processes: 2
num_machines: 1
mixed_precision: "no"
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_offload_params: false
  fsdp_cpu_ram_efficient_loading: false
