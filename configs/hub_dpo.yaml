# Tunes the result of hub_sft.yaml on preferences from the hub. Run both from the project's root.
task: dpo
model_name_or_path: ../output/hub_sft
dataset_name: trl-lib/ultrafeedback_binarized
dataset_test_split: test
output_dir: output/hub_dpo

beta: 0.1
per_device_train_batch_size: 2
gradient_accumulation_steps: 8
max_steps: 500
warmup_steps: 0.1
logging_steps: 10

eval_steps: 0.25
load_best_model_at_end: true

sample_prompts:
  - "Why is the sea salty?"
