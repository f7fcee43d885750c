#include "nn/lora.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "nn/fused.hpp"
#include "nn/layer_support.hpp"
#include "ops/low_rank.hpp"

namespace fp8train {

Adapter::Adapter(const Shape& weight, std::vector<RowRange> outputs, const AdapterSettings& settings)
    : settings_(settings), outputs_(std::move(outputs)), out_features_(weight[0]) {
  if (settings.rank < 1 || !std::isfinite(settings.alpha) || !(settings.dropout >= 0 && settings.dropout < 1))
    fail<InputError>(
        "LoRA needs a rank of at least 1, a finite alpha and a dropout from 0 to below 1, not {}, {} and {}",
        settings.rank, settings.alpha, settings.dropout);
  std::int64_t rows = 0;
  for (const RowRange& run : outputs_) rows += run.count;
  a_ = Parameter({std::ssize(outputs_) * settings.rank, weight[1]},
                 init::uniform(1 / std::sqrt(static_cast<float>(weight[1]))));
  b_ = Parameter({rows, settings.rank}, init::constant(0));
  register_parameter("a", a_);
  register_parameter("b", b_);
}

Tensor Adapter::forward(const Tensor& x, const Sequences& sequences) {
  if (!scale_.defined() || scale_.device() != x.device()) upload_constants(x.device());
  const LowRank layer{
      .a = weight_of(a_), .b = weight_of(b_), .out_features = out_features_, .scale = scale_, .rows_of_b = rows_of_b_};
  const op::DropoutMask mask = mask_of(*this, static_cast<float>(settings_.dropout), sequences);
  return low_rank(tape_of(*this), layer, dropout(x, mask));
}

void Adapter::upload_constants(const Device& device) {
  const std::array scale = {static_cast<float>(settings_.alpha / static_cast<double>(settings_.rank))};
  scale_ = Tensor::from_host(device, {1}, scale);
  if (outputs_.front().count == out_features_) return;

  const std::int64_t runs = std::ssize(outputs_);
  std::vector<std::int32_t> rows(out_features_ * runs, -1);
  std::int32_t next = 0;
  for (std::int64_t run = 0; run < runs; ++run)
    for (std::int64_t i = 0; i < outputs_[run].count; ++i) rows[(outputs_[run].first + i) * runs + run] = next++;
  rows_of_b_ = Tensor::from_host(device, {std::ssize(rows)}, rows);
}

void LoraLinear::adapt(std::vector<RowRange> outputs, const AdapterSettings& settings) {
  if (outputs.empty()) fail<UsageError>("an adapter needs some outputs of its layer");
  auto adapter = std::make_unique<Adapter>(weight().shape(), std::move(outputs), settings);
  register_module("lora", *adapter);
  adapter_ = std::move(adapter);
}

Tensor LoraLinear::operator()(const LayerInput& x, const Sequences& sequences) {
  const Call call(*this, backward_reads_weights(x.tensor));
  if (!adapter_) return apply_linear(*this, x);
  const Tensor input = x.computed();
  const Tensor out = apply_linear(*this, {input});
  return add(out, (*adapter_)(input, sequences));
}

Tensor gated_mlp(LoraLinear& gate_up, LoraLinear& down, const LayerInput& x, const Sequences& sequences) {
  if (gate_up.adapter() == nullptr && down.adapter() == nullptr) return apply_gated_mlp(gate_up, down, x);
  return down(swiglu(gate_up(x, sequences)), sequences);
}

}  // namespace fp8train
