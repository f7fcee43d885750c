// In the tables, lists of names and of values are separated by spaces, and a name may end in *. No value is `null`.
#include "config/other_keys.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>
#include <utility>

#include "io/ascii.hpp"

namespace fp8train::config {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

constexpr auto kAliases = std::to_array<Pair>({
    {"additional_target", "lora_modules_to_save"},
    {"base_model", "model_name_or_path"},
    {"cutoff_len", "max_length"},
    {"dpo_beta", "beta"},
    {"early_stopping_steps", "early_stopping_patience"},
    {"lora_rank", "lora_r"},
    {"lora_target", "lora_target_modules"},
    {"lr_scheduler", "lr_scheduler_type"},
    {"max_seq_length", "max_length"},
    {"micro_batch_size", "per_device_train_batch_size"},
    {"modules_to_save", "lora_modules_to_save"},
    {"num_epochs", "num_train_epochs"},
    {"optimizer", "optim"},
    {"pref_beta", "beta"},
    {"revision_of_model", "model_revision"},
    {"rl_beta", "beta"},
    {"sample_packing", "packing"},
    {"sequence_len", "max_length"},
    {"target_modules", "lora_target_modules"},
    {"train_from_scratch", "from_scratch"},
    {"val_set_size", "validation_split"},
    {"val_size", "validation_split"},
});

constexpr std::string_view kMayBeBlank =
    "activation_offloading adam_beta1 adam_beta2 adam_epsilon beta chat_template dataset_revision dataset_train_split "
    "ddp_timeout device "
    "eval_on_start eval_steps gradient_checkpointing load_best_model_at_end logging_steps lora_alpha "
    "lora_dropout lora_r lora_target_modules lr_scheduler_type max_grad_norm model_revision optim packing "
    "resume_from_checkpoint save_steps save_total_limit seed validation_split warmup_ratio warmup_steps weight_decay";

constexpr auto kNotesOnValues = std::to_array<Pair>({
    {"optim", "other optimizers are not supported; adamw keeps low-precision moments already, as fp8.opt_level says"},
    {"lr_scheduler_type", "other schedules are not supported"},
    {"loss_type", "other losses are not supported"},
    {"chat_template", "remove it to use the model's own, or name a Jinja file in 'chat_template_path'"},
    {"gradient_checkpointing", "to keep the blocks' inputs in host memory, write 'activation_offloading: true'"},
    {"activation_offloading", "activations go to host memory, and to no disk"},
});

constexpr std::string_view kOff = "null none false no off 0 0.0";
constexpr std::string_view kOn = "true yes on 1";

constexpr std::string_view kWithoutEffect =
    // Reports and evaluation.
    "comet_* compute_accuracy debug disable_tqdm do_eval eval_accumulation_steps eval_batch_size eval_delay "
    "eval_max_new_tokens eval_on_each_dataset eval_packing eval_sample_packing eval_table_* "
    "bf16_full_eval fp16_full_eval gradio_* hf_mlflow_log_artifacts include_effective_tokens_per_second "
    "include_num_input_tokens_seen include_tkps include_tokens_per_second log_level log_level_replica log_on_each_node "
    "logging_dir logging_first_step logging_nan_inf_filter logging_strategy mlflow_* otel_* per_device_eval_batch_size "
    "plot_loss prediction_loss_only profiler_* project report_to run_name skip_memory_metrics swanlab_* trackio_* "
    "use_comet use_mlflow use_otel_metrics use_swanlab use_tensorboard use_trackio use_wandb wandb_* "
    // Loading, caches and padding, which is never computed.
    "batch_flattening cache_dir dataloader_num_workers dataloader_persistent_workers dataloader_pin_memory "
    "dataloader_prefetch_factor dataset_keep_in_memory dataset_num_proc dataset_prepared_path dataset_processes "
    "device_map experimental_skip_move_to_device hf_use_auth_token is_falcon_derived_model is_llama_derived_model "
    "is_mistral_derived_model is_qwen_derived_model low_cpu_mem_usage model_type overwrite_cache "
    "pad_to_multiple_of pad_to_sequence_len pad_token padding_free preprocessing_batch_size preprocessing_num_workers "
    "remove_unused_columns sample_packing_bin_size sample_packing_group_size save_safetensors special_tokens.pad_token "
    "strict tokenizer_type tokenizer_use_fast trust_remote_code type_of_model use_cache use_fast_tokenizer "
    // Kernels, memory and communication.
    "attn_implementation chunked_cross_entropy* cut_cross_entropy ddp_backend ddp_broadcast_buffers ddp_bucket_cap_mb "
    "ddp_find_unused_parameters eager_attention enable_liger_kernel flash_attention flash_attn* flash_optimum "
    "flex_attention flex_attn_compile_kwargs fp8_backend fp8_enable_fsdp_float8_all_gather full_determinism "
    "fused_attn_kernel gc_steps gradient_checkpointing_kwargs liger_* local_rank lora_fan_in_fan_out lora_mlp_kernel "
    "lora_o_kernel lora_qkv_kernel sdp_attention tf32 tiled_mlp* torch_compile* torch_empty_cache_steps use_kernels "
    "use_liger use_liger_kernel use_reentrant_gc use_unsloth use_unsloth_gc use_v1_kernels xformers_attention "
    // DPO's reference is always computed beforehand.
    "precompute_ref_batch_size precompute_ref_log_probs "
    // Details of what another key turns on, and is refused for.
    "apollo_* badam_* bnb_4bit_* bnb_config_kwargs double_quantization freeze_trainable_* fsdp_version galore_* "
    "hub_private_repo hub_revision hub_strategy loss_watchdog_patience oft_* "
    "pissa_convert pissa_iter quantization_method quantization_type use_bnb_nested_quant";

/// These have no effect either, unless the run compares its evaluations, or trains on preferences.
constexpr std::string_view kAboutTheBestModel = "greater_is_better metric_for_best_model";
constexpr std::string_view kAboutPreferences = "pref_*";

/// At these values a key asks for what ours say. It passes if they agree.
struct Equivalent {
  std::string_view names;
  std::string_view values;
  bool (*is_met)(const RunConfig&);
  std::string_view advice;
};

/// Where FP8 is the default, a config that asks for a 16-bit type has to say whether it means that alone.
bool chooses(const RunConfig& c, Precision plain, DType between) {
  const EngineOptions& e = c.engine;
  return (c.origins.contains("precision") || e.precision != Precision::FP8) &&
         (e.precision == plain || (e.precision == Precision::FP8 && e.fp8.compute_dtype == between));
}

bool asks_to_recompute(const RunConfig& c) {
  return c.memory.gradient_checkpointing.value_or(false) || c.memory.activation_offloading.value_or(false);
}

constexpr auto kEquivalents = std::to_array<Equivalent>({
    {"bf16 bfloat16 pure_bf16", kOn, [](const RunConfig& c) { return chooses(c, Precision::BF16, DType::BF16); },
     "remove it to train in FP8 with BF16 in between, or write 'precision: bf16' to train without FP8"},
    {"fp16 float16", kOn, [](const RunConfig& c) { return chooses(c, Precision::FP16, DType::F16); },
     "replace it by 'fp8.compute_dtype: fp16' to train in FP8 with FP16 in between, or write 'precision: fp16' to "
     "train without FP8"},
    {"float32", kOn, [](const RunConfig& c) { return c.engine.precision == Precision::FP32; },
     "write 'precision: fp32'"},
    {"fp8", kOn, [](const RunConfig& c) { return c.engine.precision == Precision::FP8; }, "write 'precision: fp8'"},
    {"fp8", "false no off 0", [](const RunConfig& c) { return c.engine.precision != Precision::FP8; },
     "write 'precision: bf16'"},
    {"adapter finetuning_type use_peft", "lora true yes on 1", [](const RunConfig& c) { return c.lora_r > 0; },
     "set 'lora_r', whose value above 0 turns LoRA on"},
    {"adapter finetuning_type use_peft", "full null none false no off 0",
     [](const RunConfig& c) { return c.lora_r == 0; },
     "remove 'lora_r' to train every weight, or this key to train an adapter"},
    {"lora_target_linear", kOn, [](const RunConfig& c) { return c.lora_target_modules.empty(); },
     "remove 'lora_target_modules', and every linear layer of the blocks gets an adapter"},
    {"lora_target_linear", "false no off 0",
     [](const RunConfig& c) { return c.lora_r == 0 || !c.lora_target_modules.empty(); },
     "name the layers in 'lora_target_modules'"},
    {"neat_packing", kOn, [](const RunConfig& c) { return c.packing || c.task.joins_rows; }, "write 'packing: true'"},
    {"liger_use_token_scaling", kOn, [](const RunConfig&) { return false; },
     "remove it: the loss is the cross-entropy"},
    {"stage", "sft", [](const RunConfig& c) { return c.task.name == "sft"; }, "write 'task: sft'"},
    {"stage", "pt", [](const RunConfig& c) { return c.task.name == "pretrain"; }, "write 'task: pretrain'"},
    {"rl stage", "dpo", [](const RunConfig& c) { return c.task.reads_pairs; }, "write 'task: dpo'"},
    {"rl", "ipo", [](const RunConfig& c) { return c.loss_type == LossType::Ipo; },
     "write 'task: dpo' and 'loss_type: ipo'"},
    {"pref_loss", "sigmoid", [](const RunConfig& c) { return c.loss_type != LossType::Ipo; }, "remove 'loss_type'"},
    {"pref_loss", "ipo", [](const RunConfig& c) { return !c.task.reads_pairs || c.loss_type == LossType::Ipo; },
     "write 'loss_type: ipo'"},
    {"template", "chatml", [](const RunConfig& c) { return c.chat_template == NamedTemplate::ChatMl; },
     "write 'chat_template: chatml'"},
    {"no_cuda use_cpu", kOn, [](const RunConfig& c) { return c.runtime.device == "cpu"; }, "write 'device: cpu'"},
    {"disable_shuffling", kOn, [](const RunConfig& c) { return !c.shuffle; }, "write 'shuffle: false'"},
    {"shuffle_merged_datasets", "false no off 0", [](const RunConfig& c) { return !c.shuffle; },
     "write 'shuffle: false'"},
    {"disable_gradient_checkpointing", kOn, [](const RunConfig& c) { return !asks_to_recompute(c); },
     "write 'gradient_checkpointing: false'"},
    {"auto_resume_from_checkpoints", kOn, [](const RunConfig& c) { return c.resume_from_checkpoint.enabled; },
     "write 'resume_from_checkpoint: auto'"},
    {"eval_strategy evaluation_strategy", "steps", [](const RunConfig& c) { return c.eval_steps > 0; },
     "set 'eval_steps'"},
    {"eval_strategy evaluation_strategy", "epoch", [](const RunConfig& c) { return !c.eval_steps; },
     "remove 'eval_steps', and each epoch is evaluated"},
    {"eval_strategy evaluation_strategy", "no false",
     [](const RunConfig& c) { return c.eval_steps == 0 || !c.evaluates(); },
     "write 'eval_steps: 0', which evaluates only the last step"},
    {"save_strategy", "steps", [](const RunConfig& c) { return c.save_steps > 0; }, "set 'save_steps' above 0"},
    {"save_strategy", "no false", [](const RunConfig& c) { return c.save_steps == 0; },
     "write 'save_steps: 0', or remove it to keep the checkpoints that let a run resume"},
});

/// These change the result or what is saved, unless they have no value or a `neutral` one.
struct UnsupportedKey {
  std::string_view names;
  std::string_view advice = "remove it";
  std::string_view neutral = kOff;
};

constexpr auto kUnsupportedKeys = std::to_array<UnsupportedKey>({
    // Data.
    {"dataset dataset_mixer dataset_mixture datasets tokenized_path",
     "name a hub data set in 'dataset_name', or local files in 'train_file'; the format is told from the rows' keys"},
    {"pretraining_dataset", "set 'dataset_name' or 'train_file', with 'task: pretrain'"},
    {"eval_dataset test_datasets", "set 'dataset_test_split' or 'validation_file'"},
    {"dataset_configs dataset_dir dataset_splits", "see 'dataset_config', 'dataset_train_split' and 'train_file'"},
    {"dataset_text_field text_column", "rows are read from 'text', or from 'prompt_column' and 'completion_column'",
     "text"},
    {"max_samples max_train_samples max_eval_samples", "shorten the file, or the run with 'max_steps'"},
    {"max_packed_sequence_len", "'packing: true' fills rows of 'max_length'"},
    {"assistant_only_loss completion_only_loss", "remove it: completions and assistant turns are trained, prompts not",
     kOn},
    {"mask_history train_on_inputs train_on_prompt",
     "remove it: completions and all assistant turns are trained, prompts not"},
    {"roles_to_train", "only assistant turns are trained", "assistant gpt"},
    {"train_on_eos train_on_eot", "the token that ends a trained turn is trained", "turn"},
    {"chat_template_jinja template", "remove it to use the model's own, or name a Jinja file in 'chat_template_path'",
     "tokenizer_default"},
    {"enable_thinking", "set it under 'chat_template_kwargs'", ""},
    {"default_system default_system_message", "give the rows a system turn"},
    {"add_special_tokens add_tokens tokens", "name new tokens in 'additional_special_tokens'"},
    {"added_tokens_overrides eos_token eot_tokens resize_token_embeddings_to_32x "
     "resize_vocab special_tokens special_tokens.* tokenizer_config tokenizer_name_or_path",
     "the tokenizer is used as the model's folder has it; change it there"},
    {"truncation_mode", "long examples are cut at the end", "keep_start"},
    {"packing_strategy", "remove it", "bfd"},
    {"data_seed", "'seed' also sets the order", ""},
    {"shuffle_merged_datasets ignore_pad_token_for_loss average_tokens_across_devices do_train", "remove it", kOn},
    {"curriculum_sampling dataloader_drop_last dataset_exact_deduplication dataset_kwargs dataset_streaming "
     "group_by_length ignore_data_skip min_sample_len push_dataset_to_hub skip_prepare_dataset streaming"},
    {"freeze_mm_modules freeze_multi_modal_projector freeze_vision_tower image_* processor_* video_*",
     "only text is trained"},
    // What is trained, and how.
    {"kto_* orpo_alpha process_reward_model reward_model rl stage trl",
     "only supervised fine-tuning, pre-training and DPO are", "null none false no off"},
    {"dpo_* label_smoothing ld_alpha pref_* reference_free rpo_alpha sync_ref_model use_weighting",
     "remove it: DPO has only 'beta' and 'loss_type'"},
    {"ref_model ref_model_*", "DPO's reference is the model that the run starts from"},
    {"max_completion_length max_prompt_length", "long examples are cut at the end, at 'max_length'"},
    {"gptq gptq_* load_in_4bit load_in_8bit quantization_bit",
     "remove it: 'fp8.opt_level' and 'lora_r' save memory instead"},
    {"adapter finetuning_type", "remove it: 'lora_r' above 0 trains plain LoRA, and 0 every weight"},
    {"adapter_name_or_path lora_model_dir", "merge the adapter with 'fp8train export', and train the result"},
    {"lora_target_parameters loraplus_* peft peft_* pissa_init "
     "relora* use_dora use_rslora",
     "only plain LoRA on linear layers is"},
    {"create_new_adapter lora_bias predict_with_generate s2_attention shift_attn upcast_layernorm"},
    {"lora_task_type", "remove it", "causal_lm"},
    {"cosine_constant_lr_ratio lr_quadratic_warmup lr_scheduler_kwargs", "remove it; see 'lr_scheduler_type'"},
    {"cosine_min_lr_ratio", "'lr_scheduler_type: warmup_cosine_lr' ends at 'cos_min_ratio'"},
    {"batch_size", "set 'per_device_train_batch_size' and 'gradient_accumulation_steps'"},
    {"dtype torch_dtype", "'precision' sets what training computes in, and 'save_dtype' what is saved",
     "auto bfloat16"},
    {"bf16 fp16", "'precision' sets what training computes in", "auto null none false no off 0"},
    {"base_model_config model_config model_init_kwargs overrides_of_model_config rope_scaling",
     "the model is built from its own config.json; change it there"},
    {"adam_beta3 adam_epsilon2 auto_find_batch_size do_predict embedding_lr* "
     "label_smoothing_factor lisa_* loss_watchdog_threshold lr_groups neftune_noise_alpha optim_args "
     "optim_target_modules qat unfrozen_parameters use_adam_mini use_apollo use_badam use_dft_loss use_galore "
     "use_llama_pro use_muon"},
    {"layer_offloading", "'offload_param' streams the weights from host memory"},
    {"plugins", "remove it",
     "axolotl.integrations.liger.ligerplugin axolotl.integrations.cut_cross_entropy.cutcrossentropyplugin"},
    // Ranks.
    {"use_ray", "launch the ranks with mpirun"},
    {"fsdp fsdp_config", "'zero_stage: 3' shards the entire model"},
    {"context_parallel_size dp_replicate_size dp_shard_size expert_parallel_size sequence_parallel_degree "
     "tensor_parallel_size",
     "every rank takes its own examples, and 'zero_stage' shards the model", "1"},
    // Output.
    {"evals_per_epoch", "remove it to evaluate each epoch, or set 'eval_steps', which also takes a share of the run",
     "0 1"},
    {"save_strategy saves_per_epoch", "replace it by 'save_steps', which also takes a share of the run"},
    {"metric_for_best_model", "remove it: evaluations are compared by their loss", "loss eval_loss"},
    {"greater_is_better", "remove it: evaluations are compared by their loss"},
    {"save_only_model", "remove it: a checkpoint holds all that a run needs to resume"},
    {"save_first_step save_on_each_node"},
    {"hub_always_push hub_model_id push_to_hub", "remove it, and upload 'output_dir' afterwards"},
    {"hf_hub_token hf_token hub_token token use_auth_token",
     "set the variable HF_TOKEN, since a config is saved with the model"},
});

bool is_listed(std::string_view word, std::string_view list) {
  while (!list.empty()) {
    const std::string_view entry = list.substr(0, list.find(' '));
    if (entry.ends_with('*') ? word.starts_with(entry.substr(0, entry.size() - 1)) : word == entry) return true;
    list.remove_prefix(std::min(entry.size() + 1, list.size()));
  }
  return false;
}

bool are_listed(std::span<const std::string> items, std::string_view list) {
  if (items.empty() || (items.size() == 1 && items[0].empty())) return is_listed("null", list);
  return std::ranges::all_of(items, [&](const std::string& item) { return is_listed(ascii::lower(item), list); });
}

/// "stage: dpo", or the name alone if the value is long.
std::string with_value(std::string_view name, std::span<const std::string> items) {
  constexpr std::size_t kLongestValueShown = 40;
  if (items.size() > 1 || (!items.empty() && items[0].size() > kLongestValueShown)) return std::string(name);
  return fmt::format("{}: {}", name, items.empty() ? "null" : items[0]);
}

constexpr auto kShortForms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"adam_eps", "adam_epsilon"},
    {"epochs", "num_train_epochs"},
    {"lr", "learning_rate"},
    {"max_len", "max_length"},
    {"model", "model_name_or_path"},
    {"model_name", "model_name_or_path"},
    {"revision", "model_revision"},
    {"train_batch_size", "per_device_train_batch_size"},
});

/// Levenshtein's distance.
std::size_t edits_between(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j] ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replaced, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

/// Without the section: "recipe" for "fp8.recipe".
std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

std::string_view canonical_name(std::string_view name) {
  const auto* found = std::ranges::find(kAliases, name, &Pair::first);
  return found == kAliases.end() ? name : found->second;
}

std::string alias_rows() {
  std::string rows;
  for (const auto& [theirs, ours] : kAliases) rows += fmt::format("| `{}` | `{}` |\n", theirs, ours);
  return rows;
}

bool may_be_blank(std::string_view key) { return is_listed(key, kMayBeBlank); }

std::string_view note_on_other_values(std::string_view key) {
  const auto* found = std::ranges::find(kNotesOnValues, key, &Pair::first);
  return found == kNotesOnValues.end() ? "" : found->second;
}

KeyStatus check_other_key(std::string_view name, std::span<const std::string> items, const RunConfig& config) {
  using enum KeyStatus::Kind;
  bool has_equivalent = false;
  for (const Equivalent& rule : kEquivalents) {
    if (!is_listed(name, rule.names)) continue;
    has_equivalent = true;
    if (!are_listed(items, rule.values)) continue;
    if (rule.is_met(config)) return {Met};
    return {Refused, fmt::format("'{}' is not what this run would do; {}", with_value(name, items), rule.advice)};
  }
  const bool compares_evaluations = config.load_best_model_at_end || config.early_stopping_patience;
  if (is_listed(name, kWithoutEffect) || (!compares_evaluations && is_listed(name, kAboutTheBestModel)) ||
      (!config.task.reads_pairs && is_listed(name, kAboutPreferences)))
    return {are_listed(items, kOff) ? Met : WithoutEffect};
  for (const UnsupportedKey& rule : kUnsupportedKeys) {
    if (!is_listed(name, rule.names)) continue;
    if (are_listed(items, "null") || are_listed(items, rule.neutral)) return {Met};
    // Where only "off" passes, the value adds nothing, and may be a secret.
    const std::string subject = rule.neutral == kOff && !has_equivalent ? std::string(name) : with_value(name, items);
    return {Refused, fmt::format("'{}' is not supported; {}", subject, rule.advice)};
  }
  if (!has_equivalent) return {};
  if (are_listed(items, kOff)) return {Met};
  return {Refused, fmt::format("'{}' is not supported; remove it", with_value(name, items))};
}

std::string_view key_probably_meant(std::string_view name, std::span<const Key> keys) {
  constexpr std::size_t kLettersPerEdit = 3;
  constexpr std::size_t kMaxEdits = 2;
  const std::string lower = ascii::lower(name);
  for (const auto& [form, key] : kShortForms) {
    if (lower == form) return key;
  }
  std::string_view best;
  std::size_t fewest = std::min(last_part(lower).size() / kLettersPerEdit, kMaxEdits) + 1;
  for (const Key& key : keys) {
    if (last_part(lower) == last_part(key.name)) return key.name;  // Its section is missing or wrong.
    if (lower.size() > key.name.size() + kMaxEdits) continue;
    const std::size_t edits = edits_between(lower, key.name);
    if (edits < fewest) std::tie(best, fewest) = std::pair(key.name, edits);
  }
  return best;
}

std::string explain_unknown_key(std::string_view name, std::span<const Key> keys) {
  const std::string lower = ascii::lower(name);
  for (const Key& key : keys) {
    if (key.name.starts_with(lower + '.'))
      return fmt::format("'{}' takes no value of its own; set the keys under it, such as '{}'", name, key.name);
  }
  const std::string_view closest = key_probably_meant(name, keys);
  if (closest.empty())
    return fmt::format("unknown key '{}'; it is not supported, and 'fp8train --help' lists those that are", name);
  return fmt::format("unknown key '{}'; did you mean '{}'?", name, closest);
}

}  // namespace fp8train::config
