# Several machines. num_processes counts those of all. They must share the files of the data, the model and output_dir.
# On each, with its own rank:
#
#   accelerate launch --config_file accelerate_configs/multi_node.yaml --machine_rank 0 --main_process_ip ADDRESS \
#       recipes/sft.py --config ... --bf16
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 4
num_machines: 2
machine_rank: 0
main_process_ip: 127.0.0.1
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"
