#include "models/layers/delta_net.hpp"

#include <cmath>

#include "fp8train/math.hpp"
#include "io/json.hpp"
#include "models/family.hpp"
#include "nn/layer_support.hpp"

namespace fp8train {
namespace {

constexpr std::int64_t kMaxDeltaHeads = 1024;

/// The logarithms of rates that are uniform between 0.01 and 16.
void draw_log_decay_rates(const InitialValues& piece) {
  constexpr float kLeast = 0.01F;
  constexpr float kHalfRange = (16 - kLeast) / 2;
  init::uniform(kHalfRange)(piece);
  for (float& value : piece.values) value = std::log(value + kHalfRange + kLeast);
}

}  // namespace

DeltaNetOptions read_delta_net(const JsonFields& config) {
  const auto value_heads = static_cast<int>(read_size(config, "linear_num_value_heads", kMaxDeltaHeads));
  return {.heads = {.key_heads = read_shared_heads(config, "linear_num_key_heads", value_heads),
                    .value_heads = value_heads,
                    .key_size = read_size(config, "linear_key_head_dim", op::kLargestDeltaRuleHead),
                    .value_size = read_size(config, "linear_value_head_dim", op::kLargestDeltaRuleHead)},
          .filter_width = read_size(config, "linear_conv_kernel_dim", op::kLargestCausalWidth)};
}

GatedDeltaNet::GatedDeltaNet(const Hyperparameters& hyper, const DeltaNetOptions& options)
    : heads_(options.heads),
      qkv_(hyper.width, options.qkv_width(), {.bias = false}),
      filters_({options.qkv_width(), 1, options.filter_width}, init::normal(hyper.initial_deviation)),
      rates_(hyper.width, {{"in_proj_b", heads_.value_heads}, {"in_proj_a", heads_.value_heads}},
             {.bias = false, .fp8 = false}),
      step_bias_({heads_.value_heads}, init::constant(1)),
      log_decay_rate_({heads_.value_heads}, draw_log_decay_rates),
      gate_(hyper.width, options.value_width(), {.bias = false}),
      norm_(heads_.value_size, hyper.norm_epsilon),
      out_(options.value_width(), hyper.width, {.bias = false}) {
  heads_.layer = this;
  register_parameter("conv1d.weight", filters_);
  register_parameter("dt_bias", step_bias_);
  register_parameter("A_log", log_decay_rate_);
  register_module("in_proj_qkv", qkv_);
  register_module("in_proj_ba", rates_);
  register_module("in_proj_z", gate_);
  register_module("norm", norm_);
  register_module("out_proj", out_);
  for (const Linear* layer : std::initializer_list<const Linear*>{&qkv_, &rates_, &gate_, &out_})
    initialize(*layer, hyper.initial_deviation);
}

Tensor GatedDeltaNet::operator()(const LayerInput& x, const Sequences& sequences, const Sequences& outputs) {
  const std::int64_t heads = heads_.value_heads;
  const Tensor input = x.computed();
  const Tensor qkv =
      causal_convolution(tape_of(*this), *weight_of(filters_), qkv_(input, sequences), sequences, &filters_);
  const Tensor rates = rates_(input, sequences).to(DType::F32);
  const Tensor beta = sigmoid(slice(rates, 1, 0, heads));
  const Tensor step = softplus(slice(rates, 1, heads, 2 * heads) + vector_of(*this, step_bias_));
  const Tensor log_decay = step * -exp(vector_of(*this, log_decay_rate_));
  const Tensor read = outputs.gather(gated_delta_rule(qkv, log_decay, beta, sequences, heads_));

  const Tensor normed = norm_(read.reshape({read.size(0) * heads, heads_.value_size})).reshape(read.shape());
  return out_(normed * activate(gate_(outputs.gather(input), outputs), Activation::Silu), outputs);
}

// As in the published files. A step of BF16 in A_log would change a head's rate of decay by a percent or more.
StoredWeight GatedDeltaNet::stored(const std::string& module, const std::string& member,
                                   const FileLayout& /*layout*/) const {
  return {.names = {module + "." + member}, .stays_fp32 = member == "A_log" || member == "norm.weight"};
}

}  // namespace fp8train
