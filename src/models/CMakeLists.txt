target_sources(fp8train PRIVATE
  causal_lm.cpp config.cpp export.cpp family.cpp generate.cpp gpt2.cpp llama.cpp llama_families.cpp load.cpp opt.cpp
  digit_net.cpp sampling.cpp stored_weight.cpp)

# Weights in and out.
target_sources(fp8train PRIVATE
  base_fingerprint.cpp block_fp8.cpp companion_files.cpp convert.cpp export_folder.cpp export_plan.cpp export_writer.cpp linear_layers.cpp
  lora.cpp lora_weights.cpp prompt_format.cpp tokenizer_config.cpp weight_rounding.cpp)
