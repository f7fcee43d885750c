#include "core/check.hpp"
#include "fp8train/layers.hpp"
#include "nn/fused.hpp"
#include "nn/layer_support.hpp"
#include "nn/module_impl.hpp"
#include "ops/cross_entropy.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

Projection projection_of(const Linear& layer) {
  const std::optional<int> fp8_layer = layer.impl().place.fp8_layer;
  return {.weight = weight_of(layer.weight()),
          .bias = weight_of(layer.bias()),
          .casts = fp8_layer ? &layer.impl().context().casts : nullptr,
          .fp8_layer = fp8_layer.value_or(0)};
}

Tensor checked_input(const Linear& layer, const Tensor& x) {
  Tensor input = input_of(layer, x);
  require_features(name_of(layer), x, layer.weight().shape()[1]);
  return input;
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : Linear(Parameter({out_features, in_features}, fan_in_uniform(in_features))) {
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

Tensor Linear::logits(const Tensor& x) {
  const Call call(*this);
  return linear(tape_of(*this), projection_of(*this), {checked_input(*this, x)}, DType::F32);
}

Loss Linear::cross_entropy(const Tensor& x, std::span<const std::int32_t> labels) {
  const Call call(*this);
  return linear_cross_entropy(tape_of(*this), projection_of(*this), checked_input(*this, x), labels);
}

Tensor Linear::log_probabilities(const Tensor& x, std::span<const std::int32_t> labels) {
  const Call call(*this);
  return linear_log_probabilities(tape_of(*this), projection_of(*this), checked_input(*this, x), labels);
}

Tensor apply_linear(const Linear& layer, const LayerInput& x) {
  return linear(tape_of(layer), projection_of(layer), {.tensor = checked_input(layer, x.tensor), .norm = x.norm});
}

Tensor apply_gated_mlp(const Linear& gate_up, const Linear& down, const LayerInput& x) {
  return gated_mlp(tape_of(gate_up), projection_of(gate_up), projection_of(down), x);
}

}  // namespace fp8train
