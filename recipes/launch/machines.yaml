# Several machines. On each, add --machine_rank N and --main_process_ip ADDRESS.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
main_process_port: 29500
num_machines: 2
num_processes: 16 # over all machines
