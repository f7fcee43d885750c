// Differentiable operations without parameters. They take F32, BF16 or F16 tensors.
#pragma once

#include <cstdint>
#include <optional>

#include "fp8train/loss.hpp"
#include "fp8train/op_arguments.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train {

/// A stream and the last branch that has yet to be added to it. The norms add and normalise in one pass.
struct Residual {
  Tensor stream;  ///< Not defined() before the first norm.
  Tensor branch;
};

/// Applies the function to each element.
Tensor activate(const Tensor& x, Activation activation);

/// [..., 2n] to [..., n]: gate · sigmoid(gate) · value, where a row holds n gates and then n values.
Tensor swiglu(const Tensor& x);
/// The same with Activation::GeluTanh of the gate.
Tensor geglu(const Tensor& x);

/// For max_pool2d().
struct PoolOptions {
  std::optional<std::int64_t> stride;  ///< The window's size by default.
  std::int64_t padding = 0;            ///< On each side, and below the size. It is never the maximum.
};

/// Each channel's maximum under a square window, for images [batch, height, width, channels]. It keeps NaN. Among equal
/// values the first gets the gradient.
Tensor max_pool2d(const Tensor& x, std::int64_t size, const PoolOptions& options = {});

/// The sum of two tensors of one shape and dtype.
Tensor add(const Tensor& a, const Tensor& b);

}  // namespace fp8train
