# Turns the base model SmolLM2-135M into a chat model, on conversations from the hub. docs/workflow.md goes on from here.
model_name_or_path: HuggingFaceTB/SmolLM2-135M
chat_template: chatml
dataset_name: trl-lib/Capybara
dataset_test_split: test
output_dir: output/hub_sft

packing: true
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
learning_rate: 2e-4
warmup_steps: 0.05
logging_steps: 10

eval_steps: 0.1
load_best_model_at_end: true
early_stopping_patience: 3

sample_prompts:
  - "Why is the sea salty?"
