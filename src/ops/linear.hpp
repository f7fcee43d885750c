#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "fp8/casts.hpp"
#include "ops/tape.hpp"
#include "ops/weight.hpp"

namespace fp8train {

/// The three matmuls of a linear layer, in FP8 or in the dtype of the input.
struct Projection {
  Weight* weight = nullptr;
  Weight* bias = nullptr;           ///< Optional.
  const Fp8Casts* casts = nullptr;  ///< Null for a layer that is left out of FP8.
  int fp8_layer = 0;                ///< This layer's index in `casts`.
  bool fixed_point = false;         ///< As in op::Matmul.

  std::int64_t in_features() const { return weight->shape()[1]; }
  std::int64_t out_features() const { return weight->shape()[0]; }
  bool trainable() const { return weight->trainable() || (bias != nullptr && bias->trainable()); }

  /// Writes `out`. Returns the least that backward() needs of `x`: in FP8, one byte an element.
  Operand forward(const LayerInput& x, const Tensor& out, Tape::Mode mode) const;

  /// Adds to the parameters' gradients, and writes `in_grad` if it is defined.
  void backward(const Operand& x, const Tensor& out_grad, const Tensor& in_grad) const;

  /// Whether the cast in this role may be given a SwiGLU to compute.
  bool fuses(Fp8Casts::Role role) const;
  Operand forward(const PendingSwiglu& x, const Tensor& out, Tape::Mode mode) const;
  void backward(const Operand& x, const PendingSwiglu& out_grad, const Tensor& in_grad) const;
};

/// The output has the dtype of `x`, unless `out_dtype` gives another.
Tensor linear(Tape& tape, const Projection& layer, const LayerInput& x, std::optional<DType> out_dtype = {});

/// One of several layers of equal shape, and its run of the input's rows.
struct LinearGroup {
  Projection layer;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// A grouped GEMM: each run of the matrix `x` goes through its own layer. Together the runs cover all rows.
Tensor grouped_linear(Tape& tape, const std::vector<LinearGroup>& groups, const Tensor& x, std::int64_t out_features);

/// linear(down, swiglu(linear(gate_up, x))). Where the casts can compute the SwiGLU and its gradient, neither is ever
/// stored in the compute dtype. The results are bitwise identical.
Tensor gated_mlp(Tape& tape, const Projection& gate_up, const Projection& down, const LayerInput& x);

}  // namespace fp8train
