// What the trainer knows of a language model, whatever its family.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fp8train/layers.hpp"
#include "models/config.hpp"
#include "models/stored_weight.hpp"

namespace fp8train {

/// Examples laid end to end, without padding.
struct TokenBatch {
  std::span<const std::int32_t> tokens;
  /// One per token and unshifted: the token itself, or kIgnoreLabel. An example's first label is never a target.
  std::span<const std::int32_t> labels;
  std::span<const std::int32_t> lengths;
  std::optional<std::int64_t> first_example;  ///< As for Sequences.
};

/// Each position's target: the next label of its own example, or kIgnoreLabel.
std::vector<std::int32_t> shifted_labels(const TokenBatch& batch);
/// The positions whose target is not kIgnoreLabel.
std::vector<std::int32_t> supervised_rows(std::span<const std::int32_t> targets);

/// A model that predicts each token from those before it. It is the root module: give it to an Engine.
class CausalLm : public ModuleBase {
 public:
  const ModelConfig& config() const { return config_; }
  /// Records the dtype that the weights turned out to have.
  void set_source_dtype(DType dtype) { config_.dtype = dtype; }

  // These four are LanguageModel's, which has their contracts.
  Loss loss(const Device& device, const TokenBatch& batch);
  Tensor log_probabilities(const Device& device, const TokenBatch& batch);
  Tensor hidden_states(const Device& device, const TokenBatch& batch);
  Tensor logits(const Device& device, const TokenBatch& batch);
  /// Only of these distinct rows.
  Tensor logits(const Device& device, const TokenBatch& batch, std::span<const std::int32_t> rows);

  /// The logits of the token that follows `tokens`. Call it under an Engine::Evaluation.
  std::vector<float> next_logits(const Device& device, std::span<const std::int32_t> tokens);
  /// The same for `tokens` that follow those in `cache`, to which it adds them.
  std::vector<float> next_logits(const Device& device, std::span<const std::int32_t> tokens, detail::KvCache& cache);

  /// The features that the head reads.
  std::int64_t hidden_size() { return head().weight().shape()[1]; }

  /// The class that transformers loads the model with.
  virtual std::string architecture() const = 0;
  virtual StoredWeight stored_weight(const std::string& parameter) const = 0;
  /// Whether files may hold a tensor of this name that the model has no use for. Any other surplus is an error.
  virtual bool ignores_stored(const std::string& tensor) const = 0;

 protected:
  explicit CausalLm(ModelConfig config);

  /// I32 [tokens] to the head's input, [outputs.tokens(), features]. `outputs` is `sequences`, or a subset of them.
  virtual Tensor decode(const Tensor& tokens, const Sequences& sequences, const Sequences& outputs) = 0;
  virtual Linear& head() = 0;

 private:
  /// The head's input, [tokens, features], for a caller that reads only these distinct rows. The others may be zeros.
  Tensor decode_rows(const Tensor& tokens, const Sequences& sequences, std::span<const std::int32_t> rows);
  std::vector<float> last_logits(const Tensor& tokens, const Sequences& sequences);

  ModelConfig config_;
};

}  // namespace fp8train
