# FSDP2: the trained weights and their optimizer state are sharded, and the model is gathered whole for each pass.
# Set --num_processes to the number of GPUs.
#
#   accelerate launch --config_file accelerate_configs/fsdp.yaml recipes/ppo.py --config ... --bf16
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_processes: 2
num_machines: 1
mixed_precision: "no"
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: NO_WRAP
  fsdp_reshard_after_forward: false
  fsdp_cpu_ram_efficient_loading: false
