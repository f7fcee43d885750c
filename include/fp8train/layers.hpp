// The standard layers. Their outputs are in the Engine's compute dtype. weight() and bias() give a layer's parameters,
// which are registered under those names; a bias that was left out is not defined(). A size or option that makes no
// sense, or an input of the wrong shape, throws UsageError.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "fp8train/module.hpp"
#include "fp8train/sequences.hpp"

namespace fp8train {

/// For Linear.
struct LinearOptions {
  bool bias = true;  ///< Whether the layer has one.
  bool fp8 = true;   ///< Without it the layer is left out of FP8, as a router should be.
};

/// For a Linear as a head.
struct LogitOptions {
  float softcap = 0;  ///< If positive, an output y gives the logit softcap · tanh(y / softcap).
};

/// y = x·Wᵀ + b. Under Precision::FP8 this matmul and those of both gradients are FP8.
class Linear : public Module<Linear> {
 public:
  /// The weight is [out_features, in_features]. It and the bias start uniform within ±1/√in_features.
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  /// A layer without a bias that shares another layer's weight.
  explicit Linear(const Parameter& tied_weight);

  /// [..., in_features] to [..., out_features].
  Tensor forward(const Tensor& x);

  // For a head over many classes, with `x` [rows, in_features] and one label a row.

  /// The outputs in F32. A language model's logits lie near ±100, where BF16 has steps of 0.5.
  Tensor logits(const Tensor& x, const LogitOptions& options = {});
  /// The cross-entropy of the logits. It computes only the rows that are not kIgnoreLabel, and a chunk at a time, so
  /// all logits are never in memory.
  Loss cross_entropy(const Tensor& x, std::span<const std::int32_t> labels, const LogitOptions& options = {});
  /// F32 [rows]: each label's log-probability, or 0 for kIgnoreLabel. It works in chunks too, and computes each again
  /// in the backward pass.
  Tensor log_probabilities(const Tensor& x, std::span<const std::int32_t> labels, const LogitOptions& options = {});

  /// For the library's own use: only the input's gradient needs the weight.
  static bool backward_reads_weights(const Tensor& x) { return awaits_gradient(x); }

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_;
  Parameter bias_;
};

/// For Conv2d.
struct Conv2dOptions {
  std::int64_t stride = 1;   ///< Pixels from one window to the next.
  std::int64_t padding = 0;  ///< Zeros on each side.
  bool bias = true;          ///< Whether the layer has one.
};

/// A convolution with a square kernel, for images whose channels come last. It multiplies in the compute dtype.
class Conv2d : public Module<Conv2d> {
 public:
  /// The weight is [out_channels, kernel_size, kernel_size, in_channels]. It and the bias start uniform within ±1/√n,
  /// where n is kernel_size² × in_channels.
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const Conv2dOptions& options = {});

  /// [batch, height, width, in_channels] to [batch, new height, new width, out_channels], where a length becomes
  /// (length + 2 × padding - kernel_size) / stride + 1, rounded down.
  Tensor forward(const Tensor& x);

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  Conv2dOptions options_;
  Parameter weight_;
  Parameter bias_;
};

/// Looks up rows of a table, which starts normal with deviation 1.
class Embedding : public Module<Embedding> {
 public:
  Embedding(std::int64_t rows, std::int64_t features);

  /// I32 [...] to [..., features]. An index past the table's end gives NaN, and a negative one zeros.
  Tensor forward(const Tensor& indices) { return forward(indices, 0); }
  /// For the library's own use: index 0 stands for `first_row`.
  Tensor forward(const Tensor& indices, std::int64_t first_row);
  /// For the library's own use.
  static bool backward_reads_weights(const auto&... /*args*/) { return false; }

  const Parameter& weight() const { return weight_; }

 private:
  Parameter weight_;
};

/// Normalises the last dimension, then applies a weight and a bias.
class LayerNorm : public Module<LayerNorm> {
 public:
  explicit LayerNorm(std::int64_t features, float epsilon = 1e-5F);

  Tensor forward(const Tensor& x);
  /// Adds the branch to the stream. The result's stream is that sum, and its branch the sum's norm.
  Residual forward(const Residual& x);

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_;
  Parameter bias_;
  float epsilon_;
};

/// What an RMSNorm multiplies by.
enum class NormWeight : std::uint8_t {
  Plain,        ///< Its weight, which starts at 1.
  ZeroCentred,  ///< 1 + its weight, which starts at 0.
  None,         ///< Nothing: it has no weight.
};

/// Divides the last dimension by its root mean square, then applies a weight.
class RmsNorm : public Module<RmsNorm> {
 public:
  explicit RmsNorm(std::int64_t features, float epsilon = 1e-6F, NormWeight kind = NormWeight::Plain);

  Tensor forward(const Tensor& x);
  /// As for LayerNorm.
  Residual forward(const Residual& x);

  const Parameter& weight() const { return weight_; }
  std::int64_t features() const { return features_; }
  float epsilon() const { return epsilon_; }
  NormWeight kind() const { return kind_; }

 private:
  Parameter weight_;
  std::int64_t features_;
  float epsilon_;
  NormWeight kind_;
};

/// In training, zeroes elements with probability `rate` and scales up the rest. The mask depends on the seed, the
/// module's name, the step and the element, so give each place in a model a Dropout of its own. Two calls in
/// one micro-batch get the same mask.
class Dropout : public Module<Dropout> {
 public:
  explicit Dropout(float rate);

  Tensor forward(const Tensor& x);
  /// For `x` [tokens, features].
  Tensor forward(const Tensor& x, const Sequences& sequences);

 private:
  float rate_;
};

/// For Rotary.
struct RotaryOptions {
  int heads = 1;                       ///< Of the queries.
  std::optional<int> key_value_heads;  ///< As for attention, or 0 for queries alone.
  /// With n of them, features i and i + n are turned by position × frequencies[i] radians. There are 1 to 256.
  std::vector<double> frequencies;
  /// With it, each query and key head first passes an RMSNorm, with the weights "q_norm.weight" and "k_norm.weight".
  std::optional<float> norm_epsilon;
  bool zero_centred_norms = false;
  std::optional<std::int64_t> head_size;  ///< 2n by default, and at most 512. Later features are not turned.
  float amplitude = 1;                    ///< Multiplies the turned features, as in YaRN.
  /// As in LongRoPE: if there are any, they replace `frequencies` in a sequence of more than `short_length` tokens.
  std::vector<double> long_frequencies;
  std::int64_t short_length = 0;
};

/// Rotary position embeddings, for the queries and keys in what attention takes.
class Rotary : public Module<Rotary> {
 public:
  explicit Rotary(RotaryOptions options);

  Tensor forward(const Tensor& qkv, const Sequences& sequences);

 private:
  RotaryOptions options_;
  Parameter query_weight_;
  Parameter key_weight_;
  Tensor frequencies_;  ///< On the device, from the first call on.
  Tensor long_frequencies_;
};

/// For CausalAttention and BidirectionalAttention.
struct AttentionOptions {
  int heads = 1;                       ///< Of the queries.
  std::optional<int> key_value_heads;  ///< A divisor of `heads`, for grouped queries.
  std::optional<float> scale;          ///< Multiplies the scores; 1/√(head size) by default.
  float dropout = 0;                   ///< Of the attention probabilities.
  std::int64_t window = 0;  ///< If positive, a token of causal attention sees only this many: itself and the latest.
};

/// Scaled dot-product attention in which a token sees itself and the earlier tokens of its own sequence.
class CausalAttention : public Module<CausalAttention> {
 public:
  explicit CausalAttention(const AttentionOptions& options);

  /// A row of `qkv` holds all query heads, then all key heads, then all value heads. Gives [tokens, heads × head size].
  Tensor forward(const Tensor& qkv, const Sequences& sequences);

 private:
  AttentionOptions options_;
};

/// The same without the causal mask, for an encoder: a token sees all tokens of its own sequence.
class BidirectionalAttention : public Module<BidirectionalAttention> {
 public:
  explicit BidirectionalAttention(const AttentionOptions& options);

  Tensor forward(const Tensor& qkv, const Sequences& sequences);

 private:
  AttentionOptions options_;
};

}  // namespace fp8train
