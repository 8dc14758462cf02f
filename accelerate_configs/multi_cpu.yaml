# Two processes on the CPU, which share its cores. Change --num_processes, and give gpu_ids as many entries.
#
#   accelerate launch --config_file accelerate_configs/multi_cpu.yaml recipes/sft.py --config ...
#
# MULTI_CPU would need mpirun, and without it starts one process. So this has torchrun start them, and hides any GPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: "-1,-1"
num_processes: 2
num_machines: 1
mixed_precision: "no"
