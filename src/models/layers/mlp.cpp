#include "models/layers/mlp.hpp"

#include "core/check.hpp"
#include "io/json.hpp"
#include "models/family.hpp"

namespace fp8train {
namespace {

std::vector<RowSegment> gates_and_values(const GatedMlpOptions& options) {
  if (!options.merged_name.empty()) return {{options.merged_name, 2 * options.inner_width}};
  return {{"gate_proj", options.inner_width}, {"up_proj", options.inner_width}};
}

}  // namespace

void require_activation(const JsonFields& config, std::string_view key, Activation activation) {
  if (config.find(key) == nullptr || read_activation(config, key) == activation) return;
  config.reject(key, fmt::format("is {}, which is not supported; it must be {}", describe(*config.find(key)),
                                 activation == Activation::Silu ? "silu" : "gelu_pytorch_tanh"));
}

GatedMlp::GatedMlp(const Hyperparameters& hyper, const GatedMlpOptions& options)
    : activation_(options.activation),
      gate_up_(hyper.width, gates_and_values(options), {.bias = options.bias}),
      down_(options.inner_width, hyper.width, {.bias = options.bias}) {
  register_module("gate_up_proj", gate_up_);
  register_module(options.down_name, down_);
  initialize(gate_up_, hyper.initial_deviation);
  initialize(down_, hyper.initial_deviation);
}

Tensor GatedMlp::operator()(const LayerInput& x, const Sequences& sequences, RouterLoad& /*load*/) {
  if (activation_ == Activation::Silu) return gated_mlp(gate_up_, down_, x, sequences);
  return down_(geglu(gate_up_(x, sequences)), sequences);
}

}  // namespace fp8train
