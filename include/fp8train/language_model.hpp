#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fp8train/config.hpp"
#include "fp8train/engine.hpp"
#include "fp8train/examples.hpp"
#include "fp8train/generation.hpp"
#include "fp8train/tokenizer.hpp"
#include "fp8train/train.hpp"

namespace fp8train {

/// A config's data files, tokenized.
struct TrainingData {
  Examples train;                      ///< From `train_file`.
  std::optional<Examples> validation;  ///< From `validation_file` or `validation_split`.
};

/// The logits of a batch's targets, in their order.
struct TargetLogits {
  Tensor logits;  ///< F32 [targets, vocabulary].
  Tensor labels;  ///< I32 [targets]: the token that each row should predict.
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

  /// What to give an Engine, or to register in a module of your own that has more heads.
  ModuleBase& module();
  /// Read on first use.
  const Tokenizer& tokenizer();
  /// Collective: the config's data files, as docs/data.md has them tokenized. Warns of dropped and cut examples.
  TrainingData load_data();

  // Each of these is one forward pass, and passes gradients. With two passes in one loss, the FP32 gradient of the
  // entire model waits in memory between them, at every ZeRO stage: put a chosen and a rejected answer in one Batch.

  /// The cross-entropy of each labelled token, given those before it in its example.
  Loss loss(const Batch& batch);
  /// F32 [tokens]: the log-probability of each of those tokens, and 0 for the others. Like loss(), it never holds more
  /// than a chunk of logits.
  Tensor log_probabilities(const Batch& batch);
  /// F32 [tokens, vocabulary]: row i predicts token i + 1. It reads no labels.
  Tensor logits(const Batch& batch);
  /// Only the rows that predict a labelled token.
  TargetLogits target_logits(const Batch& batch);
  /// [tokens, hidden_size()] in the compute dtype: what the head reads. It reads no labels.
  Tensor hidden_states(const Batch& batch);
  std::int64_t hidden_size() const;

  /// Collective: the reply to a prompt, asked in the format of the data that load_data() read, or else as the model was
  /// trained: through the chat template, or as text to continue. Call it between steps. Inside an
  /// Engine::Evaluation it is not collective: the end of that waits for all ranks.
  std::string generate(Engine& engine, std::string_view prompt, const GenerationOptions& options = {});
  /// Collective: the same from token ids, with no template.
  Generation generate(Engine& engine, std::span<const std::int32_t> prompt, const GenerationOptions& options = {});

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
