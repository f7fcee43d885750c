// Functions that are written in the primitives, and so need no kernel and no backward function of their own.
#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "fp8train/math.hpp"

namespace fp8train {
namespace {

TensorOrScalar negated(const TensorOrScalar& x) { return x.is_scalar ? TensorOrScalar(-x.scalar) : -x.tensor; }

/// In F32, with a maximum of 0, so that exp() cannot overflow. The shift changes neither a softmax nor its gradient.
Tensor shifted(const Tensor& x, int dimension) { return x - max(x.detach(), dimension, {.keep_dim = true}); }

}  // namespace

Tensor operator-(const Tensor& x) { return x * -1; }

Tensor math::minimum(const TensorOrScalar& a, const TensorOrScalar& b) { return -maximum(negated(a), negated(b)); }

Tensor math::abs(const Tensor& x) { return maximum(x, -x); }

Tensor math::log_sigmoid(const Tensor& x) { return -softplus(-x); }

Tensor math::sum(const Tensor& x) { return sum(x.reshape({x.numel()}), 0); }

Tensor math::mean(const Tensor& x) { return mean(x.reshape({x.numel()}), 0); }

Tensor math::mean(const Tensor& x, int dimension, const ReduceOptions& options) {
  return sum(x, dimension, options) / static_cast<double>(x.size(dimension));
}

Tensor math::softmax(const Tensor& x, int dimension) {
  const Tensor powers = exp(shifted(x, dimension));
  return powers / sum(powers, dimension, {.keep_dim = true});
}

Tensor math::log_softmax(const Tensor& x, int dimension) {
  const Tensor exponents = shifted(x, dimension);
  return exponents - log(sum(exp(exponents), dimension, {.keep_dim = true}));
}

Loss math::mse(const Tensor& prediction, const Tensor& target) {
  // Broadcasting [n, 1] against [n] would silently compare every prediction with every target.
  if (prediction.shape() != target.shape())
    fail<UsageError>("mse: the prediction is {}, but the target {}", describe(prediction), describe(target));
  const Tensor error = prediction.to(DType::F32) - target;
  return sum_loss(error * error);
}

}  // namespace fp8train
