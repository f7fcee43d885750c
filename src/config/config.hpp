// The settings of a run. keys.cpp gives each its key, range and help.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/tasks.hpp"
#include "fp8train/options.hpp"
#include "fp8train/runtime.hpp"

namespace fp8train {

/// The `max_length` of a model that allows more.
inline constexpr std::int64_t kDefaultMaxLength = 1024;

/// Which checkpoint a run continues from.
struct Resume {
  bool enabled = true;
  std::optional<std::filesystem::path> path;  ///< Without one, the newest intact checkpoint in `output_dir`, if any.
};

/// The key `chat_template`.
enum class NamedTemplate : std::uint8_t { OfModel, ChatMl };

/// The key `loss_type`: the cross-entropy, or one of DPO's losses.
enum class LossType : std::uint8_t { Nll, Sigmoid, Ipo };

/// What a DeepSpeed file says beyond the values of keys.
struct DeepSpeedRest {
  std::optional<std::int64_t> train_batch_size;  ///< Over all ranks and micro-batches.
};

/// The savings that change no result. One without a value is `auto`: a run turns it on if it needs to.
struct MemoryKeys {
  std::optional<bool> gradient_checkpointing;
  std::optional<bool> activation_offloading;
  std::optional<bool> offload_optimizer;
  std::optional<bool> offload_param;
};

/// The keys `warmup_steps`, `logging_steps`, `eval_steps` and `save_steps`, where they are shares of the run, or else
/// 0. The count beside a share is 1, the least that it can come to. make_plan() gives the true one.
struct StepShares {
  double warmup = 0;
  double logging = 0;
  double eval = 0;
  double save = 0;
};

/// Paths that were read from a file or the command line are absolute.
struct RunConfig {
  TaskKind task = kTaskKinds.front();
  std::string model_name_or_path;
  std::string model_revision = "main";
  bool from_scratch = false;
  std::optional<double> dropout;
  std::optional<double> router_aux_loss_coef;

  std::int64_t lora_r = 0;           ///< 0 trains every weight.
  std::optional<double> lora_alpha;  ///< Twice the rank if absent.
  double lora_dropout = 0;
  std::vector<std::string> lora_target_modules;  ///< Every linear layer of the blocks if empty.
  std::vector<std::string> lora_modules_to_save;
  std::vector<std::string> additional_special_tokens;

  double beta = 0.1;
  std::optional<LossType> loss_type;  ///< Sigmoid for DPO, and Nll for the other tasks, if absent.

  std::optional<std::string> dataset_name;  ///< Never beside a `train_file`.
  std::optional<std::string> dataset_config;
  std::string dataset_revision = "main";
  std::string dataset_train_split = "train";
  std::optional<std::string> dataset_test_split;  ///< Never beside a `validation_file`.
  std::vector<std::filesystem::path> train_file;
  std::vector<double> train_file_weights;  ///< Empty, or one for each item of `train_file`.
  std::vector<std::filesystem::path> validation_file;
  std::optional<std::string> encoding;  ///< Of those files, as iconv names it.
  double validation_split = 0;          ///< Never beside other validation data.
  std::optional<std::filesystem::path> data_dir;
  NamedTemplate chat_template = NamedTemplate::OfModel;  ///< OfModel beside a `chat_template_path`.
  std::optional<std::filesystem::path> chat_template_path;
  std::string chat_template_kwargs;  ///< The text of a JSON object, or empty.
  std::optional<std::string> prompt_column;
  std::optional<std::string> completion_column;
  std::optional<std::int64_t> max_length;
  bool packing = false;
  bool shuffle = true;

  std::int64_t per_device_train_batch_size = 8;
  double num_train_epochs = 1;
  std::optional<std::int64_t> max_steps;
  double warmup_ratio = 0;
  std::optional<std::int64_t> lr_decay_steps;
  /// The schedule's lengths depend on the data, so the trainer fills them in, and the savings of `memory` too.
  EngineOptions engine = {.schedule = {.type = ScheduleType::Cosine}};
  MemoryKeys memory;
  RuntimeOptions runtime;
  /// read_config() has put this file's values into the other members.
  std::optional<std::filesystem::path> deepspeed;
  DeepSpeedRest deepspeed_rest;

  std::filesystem::path output_dir = "output";
  bool overwrite_output_dir = false;
  std::optional<DType> save_dtype;
  std::int64_t logging_steps = 1;
  std::optional<std::int64_t> eval_steps;
  std::optional<bool> eval_on_start;  ///< If absent, unless `eval_steps` is 0.
  bool load_best_model_at_end = false;
  std::optional<std::int64_t> early_stopping_patience;
  std::optional<std::int64_t> console_steps;  ///< `logging_steps` if absent; 0 prints no steps.
  std::int64_t save_steps = 500;
  double save_minutes = 15;           ///< 0 never saves by the clock.
  std::int64_t save_total_limit = 2;  ///< 0 keeps every checkpoint.
  Resume resume_from_checkpoint;
  std::vector<std::string> sample_prompts;
  std::int64_t sample_max_new_tokens = 64;

  StepShares step_shares;

  /// Where each key that was set got its value: "sft.yaml:7" or "command line".
  std::map<std::string, std::string, std::less<>> origins;
  /// About the files that were read. config_warnings() includes them.
  std::vector<std::string> file_warnings;

  /// Whether there is validation data apart from the training data.
  bool names_validation_data() const { return !validation_file.empty() || (dataset_name && dataset_test_split); }
  /// Whether a run has anything to evaluate on.
  bool evaluates() const { return names_validation_data() || validation_split > 0 || !task.is_language_model; }

  /// Opens a message about a key: "sft.yaml:7: max_length", or the bare key if it was not set.
  std::string where(std::string_view key) const;
  /// Puts the origin before a message that starts with "key:", as those of a Runtime and an Engine do.
  std::string locate(std::string_view message) const;
};

namespace config {

/// Reads a YAML file, if there is one, and then overrides, which are the words `--key value` or `--key=value`.
/// Throws one InputError, with the file, line and key of all that is unknown, repeated, malformed or out of range.
RunConfig read_config(const std::optional<std::filesystem::path>& file, std::span<const std::string> overrides = {});

/// Completes a config once the job is known: infers the batch sizes that a DeepSpeed file leaves open.
/// Throws InputError if they cannot be met on these ranks.
RunConfig fitted_to_job(RunConfig config, int world_size);

/// The config whose to_yaml() a checkpoint holds.
RunConfig saved_config(const std::string& saved);

/// The keys that forbid `config` to resume a run whose to_yaml() was `saved`, each as "seed was 42 and is now 7".
/// Batch sizes and data files are left to the caller, who knows the global batch and the data's content.
std::vector<std::string> changes_that_forbid_resuming(const std::string& saved, const RunConfig& config);

/// One sentence for each key that was set but has no effect beside the other settings, and the `file_warnings`.
std::vector<std::string> config_warnings(const RunConfig& config);

/// Every setting as YAML, which read_config() reads back from any folder.
std::string to_yaml(const RunConfig& config);

/// The keys for `--help`.
std::string config_help();

/// The text of docs/config.md.
std::string config_reference();

}  // namespace config
}  // namespace fp8train
