#include "train/config/unknown_key.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>
#include <utility>

#include "io/ascii.hpp"

namespace fp8train::job {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

constexpr auto kSpellings = std::to_array<Pair>({
    {"base_model", "model_name_or_path"},
    {"cutoff_len", "max_length"},
    {"lora_rank", "lora_r"},
    {"lr_scheduler", "lr_scheduler_type"},
    {"max_seq_length", "max_length"},
    {"micro_batch_size", "per_device_train_batch_size"},
    {"num_epochs", "num_train_epochs"},
    {"optimizer", "optim"},
    {"sample_packing", "packing"},
    {"sequence_len", "max_length"},
    {"target_modules", "lora_target_modules"},
    {"val_set_size", "validation_split"},
});

/// Other trainers' keys that no key of ours equals, separated by spaces, and what to do instead.
constexpr auto kAdvice = std::to_array<Pair>({
    {"bf16", "remove it to train in FP8 with BF16 in between, or write 'precision: bf16' to train without FP8"},
    {"fp16",
     "write 'fp8.compute_dtype: fp16' to train in FP8 with FP16 in between, or 'precision: fp16' to train without FP8"},
    {"dtype torch_dtype tf32", "'precision' sets what training computes in, and 'save_dtype' what is saved"},
    {"adapter use_peft", "a 'lora_r' above 0 turns LoRA on"},
    {"lora_target_linear",
     "remove it: without 'lora_target_modules', every linear layer of the blocks gets an adapter"},
    {"load_in_4bit load_in_8bit", "quantized loading is not supported; 'fp8.opt_level' and 'lora_r' save memory"},
    {"dataset dataset_name datasets", "name local files in 'train_file'; their format is told from their keys"},
    {"test_datasets", "name local files in 'validation_file'"},
    {"dataset_text_field", "rows are read from 'text', or from 'prompt_column' and 'completion_column'"},
    {"assistant_only_loss completion_only_loss train_on_inputs",
     "remove it: completions and assistant turns are supervised, and prompts are not"},
    {"chat_template", "the model's own is used, unless 'chat_template_path' names a Jinja file"},
    {"epochs", "write 'num_train_epochs'"},
    {"lr", "write 'learning_rate'"},
    {"model model_name", "write 'model_name_or_path'"},
    {"eval_strategy evals_per_epoch evaluation_strategy", "set 'eval_steps'; without it, each epoch is evaluated"},
    {"save_strategy saves_per_epoch", "set 'save_steps'; 0 turns checkpoints off"},
    {"logging_strategy", "set 'logging_steps'"},
    {"eval_batch_size per_device_eval_batch_size", "remove it: evaluation uses 'per_device_train_batch_size'"},
    {"fsdp fsdp_config", "'zero_stage: 3' shards the whole model"},
    {"hf_token hub_token token use_auth_token", "set the variable HF_TOKEN, since a config is saved with the model"},
    {"trust_remote_code", "remove it: a model's own code is never run"},
    {"no_cuda use_cpu", "write 'device: cpu'"},
    {"report_to wandb_project", "remove it: metrics are written to 'output_dir'"},
    {"attn_implementation flash_attention", "remove it: there is one implementation of attention"},
    {"pad_to_sequence_len padding_free", "remove it: padding is never computed"},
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

/// The key that is fewest edits away, or else the only one that contains `name`. Empty if none is close.
std::string_view closest_key(std::string_view name, std::span<const Key> keys) {
  constexpr std::size_t kLettersPerEdit = 3;
  constexpr std::size_t kLongestMisspelling = 100;
  if (name.size() > kLongestMisspelling) return {};
  std::string_view best;
  std::size_t fewest = last_part(name).size() / kLettersPerEdit + 1;
  for (const Key& key : keys) {
    const auto edits = std::min(edits_between(name, key.name), edits_between(last_part(name), last_part(key.name)));
    if (edits < fewest) std::tie(best, fewest) = std::pair(key.name, edits);
  }
  if (!best.empty()) return best;
  const auto contains_name = [&](const Key& key) { return key.name.find(name) != std::string_view::npos; };
  if (std::count_if(keys.begin(), keys.end(), contains_name) != 1) return {};
  return std::find_if(keys.begin(), keys.end(), contains_name)->name;
}

}  // namespace

std::string_view our_spelling(std::string_view name) {
  for (const auto& [theirs, ours] : kSpellings) {
    if (name == theirs) return ours;
  }
  return name;
}

std::string spelling_rows() {
  std::string rows;
  for (const auto& [theirs, ours] : kSpellings) rows += fmt::format("| `{}` | `{}` |\n", theirs, ours);
  return rows;
}

std::string explain_unknown_key(std::string_view name, std::span<const Key> keys) {
  const std::string lower = ascii::lower(name);
  for (const auto& [names, advice] : kAdvice) {
    if (fmt::format(" {} ", names).find(fmt::format(" {} ", lower)) != std::string::npos)
      return fmt::format("unknown key '{}'; {}", name, advice);
  }
  for (const Key& key : keys) {
    if (key.name.starts_with(lower + '.'))
      return fmt::format("'{}' takes no value of its own; set the keys under it, such as '{}'", name, key.name);
  }
  const std::string_view closest = closest_key(lower, keys);
  if (closest.empty()) return fmt::format("unknown key '{}'; 'fp8train --help' lists the keys", name);
  return fmt::format("unknown key '{}'; did you mean '{}'?", name, closest);
}

}  // namespace fp8train::job
