// What the trainer knows of a language model, whatever its family.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "fp8train/layers.hpp"
#include "io/stored_tensor.hpp"
#include "models/config.hpp"
#include "models/stored_weight.hpp"
#include "nn/token_tables.hpp"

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

/// A tensor of a model's files that takes no part in it, such as a vision tower's. It is saved as it came.
struct KeptTensor {
  std::string name;
  DType dtype = DType::F32;
  TensorSource values;
};

/// Tokens that follow those in a cache.
struct Continuation {
  std::span<const std::int32_t> tokens;
  detail::KvCache* cache;
};

struct CausalLmOptions {
  LogitOptions logits;
  double balancing_weight = 0;    ///< Of the experts' balancing loss, which only training adds.
  std::int64_t short_length = 0;  ///< If positive, all positions are encoded anew once a sequence is longer.
};

/// A model that predicts each token from those before it. It is the root module: give it to an Engine.
class CausalLm : public ModuleBase {
 public:
  const ModelConfig& config() const { return config_; }
  /// Records that the weights come from files, and the dtype that they turned out to have.
  void set_source_dtype(DType dtype) {
    config_.dtype = dtype;
    has_stored_weights_ = true;
  }
  bool has_stored_weights() const { return has_stored_weights_; }
  const std::vector<KeptTensor>& kept_tensors() const { return kept_tensors_; }
  void keep(KeptTensor tensor) { kept_tensors_.push_back(std::move(tensor)); }
  /// Takes all that, and the layout, from a model whose weights this one will have.
  void take_source_of(const CausalLm& other);
  /// For a model with new adapters, base_fingerprint() of the files' weights. Otherwise empty.
  const std::string& fingerprint_of_base() const { return fingerprint_of_base_; }
  void set_fingerprint_of_base(std::string fingerprint) { fingerprint_of_base_ = std::move(fingerprint); }

  // These four are LanguageModel's, which has their contracts.
  Loss loss(const Device& device, const TokenBatch& batch);
  Tensor log_probabilities(const Device& device, const TokenBatch& batch);
  Tensor hidden_states(const Device& device, const TokenBatch& batch);
  Tensor logits(const Device& device, const TokenBatch& batch);
  /// Only of these distinct rows.
  Tensor logits(const Device& device, const TokenBatch& batch, std::span<const std::int32_t> rows);

  /// The logits of the token that follows `tokens`. Call it under an Engine::Evaluation.
  std::vector<float> next_logits(const Device& device, std::span<const std::int32_t> tokens);
  /// The same for several sequences in one pass, as [sequences, vocabulary]. It adds the tokens to their caches.
  std::vector<float> next_logits(const Device& device, std::span<const Continuation> continuations);

  /// Whether a cache that was filled for a sequence of `before` tokens is of no use to one of `after`.
  bool outdates(std::int64_t before, std::int64_t after) const;
  /// Throws InputError for an id outside the vocabulary.
  void check_tokens(std::span<const std::int32_t> tokens) const;

  double balancing_weight() const { return lm_options_.balancing_weight; }
  const Parameter& head_weight() { return head().weight(); }
  /// The features that the head reads.
  std::int64_t hidden_size() { return head_weight().shape()[1]; }

  /// The class that transformers loads the model with.
  virtual std::string architecture() const = 0;
  virtual StoredWeight stored_weight(const std::string& parameter, const FileLayout& layout) const = 0;
  /// Whether files may hold a tensor of this name that nothing has a use for.
  virtual bool ignores_stored(const std::string& tensor) const = 0;
  /// Whether one that the model has no use for is a KeptTensor. Any other surplus is an error.
  virtual bool keeps_stored(const std::string& /*tensor*/) const { return false; }
  /// Sets the config's layout to that of these files.
  virtual void match_layout(const StoredTensors& /*tensors*/) {}

 protected:
  struct Decoded {
    Tensor hidden;          ///< The head's input, [outputs.tokens(), features].
    Tensor balancing_loss;  ///< F32 [1], if balances() and any layer has experts.
  };

  explicit CausalLm(ModelConfig config, const CausalLmOptions& options = {});

  void set_layout(const FileLayout& layout) { config_.layout = layout; }
  /// Whether this pass needs the balancing loss.
  bool balances() const;

  /// For I32 [tokens]. `outputs` is `sequences`, or a subset of them.
  virtual Decoded decode(const Tensor& tokens, const Sequences& sequences, const Sequences& outputs) = 0;
  virtual TokenHead& head() = 0;

 private:
  /// The head's input, [tokens, features], for a caller that reads only these distinct rows. The others may be zeros.
  Tensor decode_rows(const Tensor& tokens, const Sequences& sequences, std::span<const std::int32_t> rows);
  std::vector<float> last_logits(const Tensor& tokens, const Sequences& sequences);

  ModelConfig config_;
  CausalLmOptions lm_options_;
  bool has_stored_weights_ = false;
  std::vector<KeptTensor> kept_tensors_;
  std::string fingerprint_of_base_;
};

}  // namespace fp8train
