#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fp8train/config.hpp"
#include "fp8train/engine.hpp"
#include "fp8train/examples.hpp"
#include "fp8train/tokenizer.hpp"
#include "fp8train/train.hpp"

namespace fp8train {

/// A config's data files, tokenized.
struct TrainingData {
  Examples train;                      ///< From `train_file`.
  std::optional<Examples> validation;  ///< From `validation_file` or `validation_split`.
};

/// The model that a config's `model_name_or_path` names, with LoRA adapters if `lora_r` asks for them. It must outlive
/// its Engine. What is wrong with a setting or a file throws InputError.
class LanguageModel {
 public:
  /// Collective. Downloads what is missing and checks the weights, which an Engine then reads. Of the callbacks, it
  /// uses on_info and on_warning.
  LanguageModel(const Runtime& runtime, const Config& config, const Callbacks& callbacks = {});
  ~LanguageModel();
  LanguageModel(const LanguageModel&) = delete;
  LanguageModel& operator=(const LanguageModel&) = delete;

  /// What to give an Engine.
  ModuleBase& module();
  /// Read on first use.
  const Tokenizer& tokenizer();
  /// Collective: the config's data files, as docs/data.md has them tokenized. Warns of dropped and cut examples.
  TrainingData load_data();

  /// A forward pass: the cross-entropy of each labelled token, given those before it in its example.
  Loss loss(const Batch& batch);

  /// Collective: writes a folder that transformers loads, or with LoRA one for PEFT, in `save_dtype`, with the
  /// tokenizer and any chat template that load_data() used. It replaces a model that is there.
  void save(const Engine& engine, const std::filesystem::path& folder);

  /// On rank 0, all so far that were for Callbacks::on_warning, be that set or not.
  const std::vector<std::string>& warnings() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fp8train
