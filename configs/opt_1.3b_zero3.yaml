# Fine-tunes OPT-1.3B in FP8, with weights, gradients and moments sharded across two ranks:
#   mpirun -np 2 fp8train --config configs/opt_1.3b_zero3.yaml
model_name_or_path: facebook/opt-1.3b
train_file: data/shell_train.jsonl
validation_file: data/shell_validation.jsonl
output_dir: output/opt_1.3b_zero3

precision: fp8
fp8:
  opt_level: O3
zero_stage: 3

per_device_train_batch_size: 8
num_train_epochs: 1
learning_rate: 2e-5
warmup_steps: 5
dropout: 0
logging_steps: 5
save_steps: 25
