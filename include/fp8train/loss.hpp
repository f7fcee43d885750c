#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "fp8train/op_arguments.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train {

namespace detail {
struct LossImpl;

struct LossTerm {
  std::shared_ptr<LossImpl> impl;
  double weight = 1;
  std::optional<std::int64_t> step_targets;
};
}  // namespace detail

/// What a model is trained to minimise. Losses can be added and scaled:
///
///     const Loss loss = mse(values, y) + 0.1 * cross_entropy(logits, labels);
///
/// Each term is a mean over its own targets in the entire step: all micro-batches on all ranks. How the step is split
/// therefore changes nothing but rounding. A term without targets adds nothing. Every micro-batch on every rank must
/// have the same terms, in the same order.
///
/// In training a loss is computed together with its gradient, so it can be read only after Engine::backward(). In
/// evaluation it can be read at once. Reading waits for the device.
class Loss {
 public:
  /// The weighted sum of the terms' means over this micro-batch, without the loss scale.
  double mean() const;
  /// Of a loss with one term: its weighted sum over this micro-batch's targets.
  double sum() const;
  /// How many those are.
  std::int64_t count() const;

  /// Says how many targets each of this loss's terms has in the entire step. A loss of several terms needs that if the
  /// step has several micro-batches, and the ratios of the terms' counts differ among them. Engine::step() checks it.
  Loss with_step_targets(std::int64_t targets) const;

  /// For the library's own use.
  explicit Loss(std::vector<detail::LossTerm> terms);
  const std::vector<detail::LossTerm>& terms() const { return terms_; }

 private:
  std::vector<detail::LossTerm> terms_;
};

/// A term that both sides have becomes one. A weight that is not finite throws UsageError.
Loss operator+(const Loss& a, const Loss& b);
Loss operator-(const Loss& a, const Loss& b);
Loss operator*(double weight, const Loss& loss);
Loss operator*(const Loss& loss, double weight);
Loss operator/(const Loss& loss, double divisor);

/// The softmax cross-entropy of `logits` [rows, classes] against I32 `labels` [rows]. Labels are on the device and
/// so go unchecked: any negative one counts as kIgnoreLabel, and one past the last class makes the loss NaN.
Loss cross_entropy(const Tensor& logits, const Tensor& labels);

/// A loss with one target for each element of `losses`. Any loss of your own ends in it.
Loss sum_loss(const Tensor& losses);

}  // namespace fp8train
