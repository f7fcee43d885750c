#pragma once

#include <cstdint>
#include <string>

#include "models/layers/block.hpp"
#include "models/layers/merged_linear.hpp"

namespace fp8train {

class JsonFields;

struct GatedMlpOptions {
  std::int64_t inner_width = 0;
  Activation activation = Activation::Silu;  ///< Or GeluTanh.
  bool bias = false;
  std::string merged_name;  ///< Of the module that holds both gates and values, if the files have one.
  std::string down_name = "down_proj";
};

/// Throws InputError unless the field names the activation that the family is built on.
void require_activation(const JsonFields& config, std::string_view key, Activation activation);

/// down(activation(gate(x)) · up(x)).
class GatedMlp final : public FeedForward {
 public:
  GatedMlp(const Hyperparameters& hyper, const GatedMlpOptions& options);

  Tensor operator()(const LayerInput& x, const Sequences& sequences, RouterLoad& load) override;

 private:
  Activation activation_;
  MergedLinear gate_up_;
  LoraLinear down_;
};

}  // namespace fp8train
