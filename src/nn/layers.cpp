#include "fp8train/layers.hpp"

#include <cmath>
#include <utility>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "kernels/common/rotation.hpp"
#include "nn/fused.hpp"
#include "nn/layer_support.hpp"
#include "nn/module_impl.hpp"
#include "ops/convolution.hpp"
#include "ops/cross_entropy.hpp"
#include "ops/differentiable.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

float checked_rate(float rate) {
  if (!(rate >= 0 && rate < 1)) fail<UsageError>("a dropout rate must be at least 0 and below 1, not {}", rate);
  return rate;
}

float checked_epsilon(std::string_view layer, float epsilon) {
  if (!(epsilon >= 0)) fail<UsageError>("{}: epsilon cannot be {}", layer, epsilon);
  return epsilon;
}

void check_frequencies(const std::vector<double>& frequencies) {
  for (const double frequency : frequencies) {
    if (!std::isfinite(frequency) || frequency < 0) fail<UsageError>("Rotary: a frequency cannot be {}", frequency);
  }
}

void check_heads(std::string_view layer, int heads, std::optional<int> key_value_heads) {
  const int shared = key_value_heads.value_or(heads);
  if (heads < 1 || shared < 1 || heads % shared != 0) {
    fail<UsageError>("{}: {} heads cannot share {} key and value heads", layer, heads, shared);
  }
}

PendingResidual normalise(const ModuleBase& layer, std::int64_t features, const Norm& norm, const Residual& x) {
  Residual input{.branch = input_of(layer, x.branch)};
  require_features(name_of(layer), input.branch, features);
  if (x.stream.defined()) {
    input.stream = input_of(layer, x.stream);
    require_alike(name_of(layer), input.stream, input.branch);
  }
  return add_norm(tape_of(layer), norm, input);
}

Residual computed(const PendingResidual& x) { return {.stream = x.stream, .branch = x.branch.computed()}; }

Tensor attend(const ModuleBase& layer, const AttentionOptions& options, bool causal, const Tensor& qkv,
              const Sequences& sequences) {
  require_device(name_of(layer), sequences.offsets(), qkv.device());
  if (!sequences.caches().empty() && (!causal || tape_of(layer).training())) {
    fail<UsageError>("{}: a KV cache serves only causal attention under an Engine::Evaluation", name_of(layer));
  }
  return attention(input_of(layer, qkv), sequences,
                   {.heads = options.heads,
                    .key_value_heads = options.key_value_heads.value_or(options.heads),
                    .scale = options.scale,
                    .causal = causal,
                    .window = options.window,
                    .dropout = mask_of(layer, options.dropout, sequences),
                    .layer = &layer});
}

Window window_of(std::int64_t kernel_size, const Conv2dOptions& options) {
  return {.size = kernel_size, .stride = options.stride, .padding = options.padding};
}

}  // namespace

Embedding::Embedding(std::int64_t rows, std::int64_t features) : weight_({rows, features}, init::normal(1)) {
  register_parameter("weight", weight_);
}

Tensor Embedding::forward(const Tensor& indices, std::int64_t first_row) {
  require_indices(name_of(*this), indices);
  require_device(name_of(*this), indices, impl().context().device);
  if (first_row < 0 || first_row > weight_.shape()[0]) {
    fail<UsageError>("{}: a table of {} rows has no row {}", name_of(*this), weight_.shape()[0], first_row);
  }
  return embedding(tape_of(*this), *weight_of(weight_), indices, first_row);
}

LayerNorm::LayerNorm(std::int64_t features, float epsilon)
    : weight_({features}, init::constant(1)),
      bias_({features}, init::constant(0)),
      epsilon_(checked_epsilon("LayerNorm", epsilon)) {
  register_parameter("weight", weight_);
  register_parameter("bias", bias_);
}

Tensor LayerNorm::forward(const Tensor& x) { return forward(Residual{.branch = x}).branch; }

Residual LayerNorm::forward(const Residual& x) {
  return computed(normalise(*this, weight_.numel(),
                            {.weight = weight_of(weight_), .bias = weight_of(bias_), .epsilon = epsilon_}, x));
}

RmsNorm::RmsNorm(std::int64_t features, float epsilon, NormWeight kind)
    : features_(features), epsilon_(checked_epsilon("RmsNorm", epsilon)), kind_(kind) {
  if (kind == NormWeight::None) return;
  weight_ = Parameter({features}, init::constant(kind == NormWeight::Plain ? 1 : 0));
  register_parameter("weight", weight_);
}

Tensor RmsNorm::forward(const Tensor& x) { return forward(Residual{.branch = x}).branch; }

Residual RmsNorm::forward(const Residual& x) { return computed(pending_norm(*this, x)); }

PendingResidual pending_norm(const RmsNorm& norm, const Residual& x) {
  return normalise(norm, norm.features(),
                   {.weight = weight_of(norm.weight()),
                    .epsilon = norm.epsilon(),
                    .centred = false,
                    .adds_one = norm.kind() != NormWeight::Plain},
                   x);
}

Dropout::Dropout(float rate) : rate_(checked_rate(rate)) {}

Tensor Dropout::forward(const Tensor& x) { return dropout(input_of(*this, x), mask_of(*this, rate_)); }

Tensor Dropout::forward(const Tensor& x, const Sequences& sequences) {
  require_device(name_of(*this), sequences.offsets(), x.device());
  if (rows_of(x) != sequences.tokens()) {
    fail<UsageError>("{}: {} does not have a row for each of {} tokens", name_of(*this), describe(x),
                     sequences.tokens());
  }
  return dropout(input_of(*this, x), mask_of(*this, rate_, sequences));
}

Rotary::Rotary(RotaryOptions options) : options_(std::move(options)) {
  const bool has_keys = options_.key_value_heads != 0;
  check_heads("Rotary", options_.heads, has_keys ? options_.key_value_heads : std::nullopt);
  const std::int64_t turned = 2 * std::ssize(options_.frequencies);
  if (turned == 0 || turned > kLargestRotaryHead) {
    fail<UsageError>("Rotary: takes 1 to {} frequencies, not {}", kLargestRotaryHead / 2, turned / 2);
  }
  const std::int64_t head_size = options_.head_size.value_or(turned);
  if (head_size < turned || head_size > kLargestRotaryHead) {
    fail<UsageError>("Rotary: takes heads of {} to {} features, not {}", turned, kLargestRotaryHead, head_size);
  }
  if (const std::int64_t count = std::ssize(options_.long_frequencies); count != 0 && count != turned / 2) {
    fail<UsageError>("Rotary: has {} frequencies, but {} long_frequencies", turned / 2, count);
  }
  check_frequencies(options_.frequencies);
  check_frequencies(options_.long_frequencies);
  if (!options_.norm_epsilon) return;
  checked_epsilon("Rotary", *options_.norm_epsilon);
  const Initializer unit = init::constant(options_.zero_centred_norms ? 0 : 1);
  register_parameter("q_norm.weight", query_weight_ = Parameter({head_size}, unit));
  if (has_keys) register_parameter("k_norm.weight", key_weight_ = Parameter({head_size}, unit));
}

Tensor Rotary::forward(const Tensor& qkv, const Sequences& sequences) {
  const Tensor input = input_of(*this, qkv);
  require_device(name_of(*this), sequences.offsets(), input.device());
  if (!frequencies_.defined() || frequencies_.device() != input.device()) {
    frequencies_ = rotary_frequencies(input.device(), options_.frequencies);
    if (!options_.long_frequencies.empty())
      long_frequencies_ = rotary_frequencies(input.device(), options_.long_frequencies);
  }
  return rotate(tape_of(*this), input, sequences,
                {.frequencies = frequencies_,
                 .long_frequencies = long_frequencies_,
                 .short_length = options_.short_length,
                 .amplitude = options_.amplitude,
                 .head_size = options_.head_size.value_or(2 * frequencies_.numel()),
                 .heads = options_.heads,
                 .key_value_heads = options_.key_value_heads.value_or(options_.heads),
                 .query_weight = weight_of(query_weight_),
                 .key_weight = weight_of(key_weight_),
                 .epsilon = options_.norm_epsilon.value_or(0),
                 .adds_one = options_.zero_centred_norms});
}

CausalAttention::CausalAttention(const AttentionOptions& options) : options_(options) {
  checked_rate(options.dropout);
  check_heads("CausalAttention", options.heads, options.key_value_heads);
  if (options.window < 0) fail<UsageError>("CausalAttention: a window cannot be {}", options.window);
}

Tensor CausalAttention::forward(const Tensor& qkv, const Sequences& sequences) {
  return attend(*this, options_, /*causal=*/true, qkv, sequences);
}

BidirectionalAttention::BidirectionalAttention(const AttentionOptions& options) : options_(options) {
  checked_rate(options.dropout);
  check_heads("BidirectionalAttention", options.heads, options.key_value_heads);
  if (options.window != 0) fail<UsageError>("BidirectionalAttention: takes no window");
}

Tensor BidirectionalAttention::forward(const Tensor& qkv, const Sequences& sequences) {
  return attend(*this, options_, /*causal=*/false, qkv, sequences);
}

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
               const Conv2dOptions& options)
    : options_(options) {
  require_window("Conv2d", window_of(kernel_size, options));
  if (in_channels < 1 || out_channels < 1)
    fail<UsageError>("Conv2d: cannot turn {} channels into {}; it needs at least one", in_channels, out_channels);
  const Initializer initializer = fan_in_uniform(numel_of({kernel_size, kernel_size, in_channels}));
  weight_ = Parameter({out_channels, kernel_size, kernel_size, in_channels}, initializer);
  register_parameter("weight", weight_);
  if (!options.bias) return;
  bias_ = Parameter({out_channels}, initializer);
  register_parameter("bias", bias_);
}

Tensor Conv2d::forward(const Tensor& x) {
  const Window window = window_of(weight_.shape()[1], options_);
  const std::int64_t channels = weight_.shape().back();
  require_images(name_of(*this), x, window);
  if (x.size(-1) != channels) {
    fail<UsageError>("{}: takes images as [batch, height, width, {}], with the channels last, but got {}",
                     name_of(*this), channels, describe(x));
  }
  return convolve(tape_of(*this), {.window = window, .weight = weight_of(weight_), .bias = weight_of(bias_)},
                  input_of(*this, x));
}

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : Linear(Parameter({out_features, in_features}, fan_in_uniform(in_features))) {
  impl().allows_fp8 = options.fp8;
  if (!options.bias) return;
  bias_ = Parameter({out_features}, fan_in_uniform(in_features));
  register_parameter("bias", bias_);
}

Linear::Linear(const Parameter& tied_weight) : weight_(tied_weight) {
  if (weight_.shape().size() != 2) fail<UsageError>("Linear: a weight of {} is no matrix", describe(weight_.shape()));
  impl().kind = detail::ModuleImpl::Kind::Linear;
  register_parameter("weight", weight_);
}

Tensor Linear::forward(const Tensor& x) { return apply_linear(*this, {x}); }

Tensor Linear::logits(const Tensor& x, const LogitOptions& options) {
  const Call call(*this);
  return softcapped(linear(tape_of(*this), projection_of(*this), {checked_input(*this, x)}, DType::F32), options);
}

Loss Linear::cross_entropy(const Tensor& x, std::span<const std::int32_t> labels, const LogitOptions& options) {
  const Call call(*this);
  return linear_cross_entropy(tape_of(*this), head_of(*this, options), checked_input(*this, x), labels);
}

Tensor Linear::log_probabilities(const Tensor& x, std::span<const std::int32_t> labels, const LogitOptions& options) {
  const Call call(*this);
  return linear_log_probabilities(tape_of(*this), head_of(*this, options), checked_input(*this, x), labels);
}

Tensor apply_linear(const Linear& layer, const LayerInput& x) {
  return linear(tape_of(layer), projection_of(layer), {.tensor = checked_input(layer, x.tensor), .norm = x.norm});
}

Tensor apply_gated_mlp(const Linear& gate_up, const Linear& down, const LayerInput& x) {
  return gated_mlp(tape_of(gate_up), projection_of(gate_up), projection_of(down), x);
}

}  // namespace fp8train
