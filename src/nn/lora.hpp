// LoRA (Hu et al., 2021): a frozen linear layer, plus a trained update of low rank.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "fp8/casts.hpp"
#include "fp8train/layers.hpp"

namespace fp8train {

struct AdapterSettings {
  std::int64_t rank = 1;
  double alpha = 1;    ///< The output is multiplied by alpha / rank.
  double dropout = 0;  ///< Of the input.
};

struct RowRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// A pair of matrices A and B for each of some runs of a layer's outputs. It computes in the compute dtype.
class Adapter : public Module<Adapter> {
 public:
  /// `weight` is the shape of the layer's. A starts uniform within ±1/√in_features, and B at zero.
  Adapter(const Shape& weight, std::vector<RowRange> outputs, const AdapterSettings& settings);

  /// What to add to the layer's output, for `x` [tokens, in_features].
  Tensor forward(const Tensor& x, const Sequences& sequences);

  const AdapterSettings& settings() const { return settings_; }
  const std::vector<RowRange>& outputs() const { return outputs_; }
  /// The runs' matrices, one below the other.
  const Parameter& a() const { return a_; }
  const Parameter& b() const { return b_; }

 private:
  void upload_constants(const Device& device);

  AdapterSettings settings_;
  std::vector<RowRange> outputs_;
  std::int64_t out_features_;
  Parameter a_;
  Parameter b_;
  Tensor scale_;
  Tensor rows_of_b_;
};

/// A language model's linear layer, which can take an adapter. It is called with the sequences, so that the adapter's
/// dropout goes by example and position, as other dropout does.
class LoraLinear : public Linear {
 public:
  using Linear::Linear;

  /// Makes an adapter the member "lora", and so part of this layer's unit. Only before an Engine takes the model.
  void adapt(std::vector<RowRange> outputs, const AdapterSettings& settings);
  /// Null if there is none.
  const Adapter* adapter() const { return adapter_.get(); }

  Tensor operator()(const LayerInput& x, const Sequences& sequences);
  Tensor operator()(const Tensor& x, const Sequences& sequences) { return (*this)(LayerInput{x}, sequences); }

 private:
  std::unique_ptr<Adapter> adapter_;
};

/// down(swiglu(gate_up(x))), fused as in nn/fused.hpp unless either has an adapter.
Tensor gated_mlp(LoraLinear& gate_up, LoraLinear& down, const LayerInput& x, const Sequences& sequences);

}  // namespace fp8train
