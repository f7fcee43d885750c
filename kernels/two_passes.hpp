// QuantizeSwiglu as the two operations that it stands for.
#pragma once

#include "kernels/common/config.hpp"
#include "kernels/operations.hpp"

namespace fp8train {

/// Whether the shapes let a GPU take one pass. Rows must be aligned, and the gradients of a tile of gates and of its
/// values must each be a tile of the result.
inline bool fits_one_pass(const op::QuantizeSwiglu& op) {
  const std::int64_t gates = op.cast.in.size(-1) / 2;
  return size_of(op.cast.in.dtype()) == 2 && gates > 0 && gates % (op.out_grad.defined() ? kFp8BlockSize : 8) == 0;
}

/// Calls run(operation) for each of the two, with the result in a tensor between them.
template <class Run>
void run_in_two_passes(const op::QuantizeSwiglu& op, const Run& run) {
  const Tensor& in = op.cast.in;
  op::Quantize cast = op.cast;
  cast.in = Tensor::empty(in.device(), cast.out.shape(), in.dtype());
  if (op.out_grad.defined()) {
    run(op::SwigluBackward{.in = in, .out_grad = op.out_grad, .in_grad = cast.in});
  } else {
    run(op::Swiglu{.in = in, .out = cast.in});
  }
  run(cast);
}

}  // namespace fp8train
