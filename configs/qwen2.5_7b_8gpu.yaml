# Fine-tunes a 7B chat model in FP8 on 8 GPUs. To see the memory that each needs, and then to train:
#   fp8train --config configs/qwen2.5_7b_8gpu.yaml --dry-run --world-size 8
#   mpirun -np 8 fp8train --config configs/qwen2.5_7b_8gpu.yaml
# The bundled data fills only a few steps. With more of your own, raise max_length and the batch size.
model_name_or_path: Qwen/Qwen2.5-7B-Instruct
train_file: data/shell_chat_train.jsonl
validation_file: data/shell_chat_validation.jsonl
output_dir: output/qwen2.5_7b

device: cuda
precision: fp8
fp8:
  opt_level: O3
zero_stage: 2

packing: true
max_length: 1024
per_device_train_batch_size: 1
num_train_epochs: 3
learning_rate: 1e-5
warmup_ratio: 0.1
