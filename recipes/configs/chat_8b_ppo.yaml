# Stage two by TRL's GRPO, from the model of chat_8b_sft.yaml, on GPUs of 80 GB. It needs `pip install "trl[vllm]"`.
# Untested: neither this model, nor vLLM, nor a GPU has been tried.
#
#   accelerate launch --config_file accelerate_configs/multi_gpu.yaml recipes/ppo.py \
#       --config recipes/configs/chat_8b_ppo.yaml --train_file train.csv --validation_file validation.csv
model_name_or_path: runs/chat-8b-sft
output_dir: runs/chat-8b-ppo
use_peft: true
bf16: true
activation_checkpointing: true
use_vllm: true
vllm_mode: colocate
vllm_gpu_memory_utilization: 0.3
vllm_max_model_length: 4352

rewards: [claims, rouge_l=3, coverage=0.5, density, fluency]
kl_coef: 0.02

max_steps: 500
per_device_train_batch_size: 4
num_generations: 8
gradient_accumulation_steps: 16
learning_rate: 1.0e-5
warmup_steps: 10

per_device_eval_batch_size: 4
save_total_limit: 2
