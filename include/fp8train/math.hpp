// Differentiable primitives, and functions made of them. They run on every device, and take unscaled F32, BF16 or F16
// tensors. Each computes in FP32 and rounds its result once. A dimension of -1 is the last. Shapes that do not fit
// throw UsageError.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "fp8train/loss.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train {

/// An operand of arithmetic, of which at least one must be a tensor.
struct TensorOrScalar {
  // NOLINTBEGIN(google-explicit-constructor): so that `2 * x` and `x * y` are one function.
  TensorOrScalar(Tensor value) : tensor(std::move(value)), is_scalar(false) {}
  TensorOrScalar(double value) : scalar(static_cast<float>(value)) {}
  // NOLINTEND(google-explicit-constructor)

  Tensor tensor;
  float scalar = 0;
  bool is_scalar = true;
};

// ---- Element by element. Shapes broadcast as in NumPy. Tensors of two dtypes give F32.

Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator-(const Tensor& x);

// These are written as ft::tanh. Their own namespace hides them from argument-dependent lookup, so that they cannot
// clash with a program's own tanh(const Tensor&).
namespace math {

/// Equal operands share the gradient.
Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b);
/// 1 where a > b and 0 elsewhere, with no gradient.
Tensor greater(const TensorOrScalar& a, const TensorOrScalar& b);

Tensor abs(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
/// ln(1 + eˣ), without overflow.
Tensor softplus(const Tensor& x);
/// ln sigmoid(x), likewise.
Tensor log_sigmoid(const Tensor& x);

// ---- Along a dimension. The results are F32.

struct ReduceOptions {
  bool keep_dim = false;  ///< Leaves the dimension in the result, with a length of 1.
};

Tensor sum(const Tensor& x, int dimension, const ReduceOptions& options = {});
Tensor mean(const Tensor& x, int dimension, const ReduceOptions& options = {});
/// Equal maxima share the gradient.
Tensor max(const Tensor& x, int dimension, const ReduceOptions& options = {});
/// Of all elements, as a tensor without dimensions.
Tensor sum(const Tensor& x);
Tensor mean(const Tensor& x);

Tensor softmax(const Tensor& x, int dimension = -1);
Tensor log_softmax(const Tensor& x, int dimension = -1);
/// [rows]: log_softmax(logits)[row, labels[row]], for I32 labels, in one pass. A negative label gives 0.
Tensor log_probabilities(const Tensor& logits, const Tensor& labels);

// ---- Matrices and copies. Tensor::reshape(), slice(), to() and clone() pass gradients too.

/// [..., m, k] times [k, n], or times [..., k, n] with the same leading dimensions. It is never FP8; a Linear is.
Tensor matmul(const Tensor& a, const Tensor& b);
/// A copy in which two dimensions have changed places.
Tensor transpose(const Tensor& x, int first = -2, int second = -1);
/// A copy of [begin, end) of a dimension.
Tensor slice(const Tensor& x, int dimension, std::int64_t begin, std::int64_t end);
/// Joins tensors that differ in no other dimension.
Tensor concat(const std::vector<Tensor>& parts, int dimension = 0);
/// The rows of `x` [rows, features] that I32 `indices` name. A negative one gives zeros, and one past the end NaN.
Tensor take_rows(const Tensor& x, const Tensor& indices);
/// F32: the sums of runs of `lengths` rows of `x` [rows] or [rows, features], such as each example's tokens.
Tensor segment_sum(const Tensor& x, std::span<const std::int32_t> lengths);

/// The squared error of two tensors of one shape, with one target for each element.
Loss mse(const Tensor& prediction, const Tensor& target);

}  // namespace math

using namespace math;

}  // namespace fp8train
