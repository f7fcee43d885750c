// Softmax cross-entropy and its gradient, with one exponential for each logit.
#include <cmath>
#include <limits>

#include "kernels/common/exponential.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// The largest of `lowest` and the values that are not NaN.
float largest_of(const float* values, std::int64_t count, float lowest) {
  Floats even = broadcast(lowest);
  Floats odd = even;
  std::int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = max(load(values + i), even);
    odd = max(load(values + i + kLanes), odd);
  }
  const Floats both = max(even, odd);
  float largest = lowest;
  for (int lane = 0; lane < kLanes; ++lane) largest = larger(largest, both[lane]);
  for (; i < count; ++i) largest = larger(largest, values[i]);
  return largest;
}

/// One row's softmax. It reads the logits only once, so each strip's exponentials are relative to the largest logit up
/// to that strip, and a factor for each strip makes up for it.
class Softmax {
 public:
  /// `weights` has room for the row, and `shifts` for a number for each strip.
  Softmax(const Elements& logits, std::int64_t first, std::int64_t classes, float* weights, float* shifts)
      : classes_(classes), weights_(weights), shifts_(shifts) {
    Strip<> buffer;
    for (std::int64_t column = 0; column < classes; column += kStripSize) {
      const std::int64_t count = std::min(kStripSize, classes - column);
      add_strip(logits.view(first + column, count, buffer.data), count, weights + column);
      shifts[column / kStripSize] = largest_;
    }
  }

  double loss(float logit) const { return std::log(sum_) + (static_cast<double>(largest_) - logit); }

  void write_gradient(std::int64_t label, float seed, const Output& out, std::int64_t first) const {
    const auto inverse_sum = static_cast<float>(1 / sum_);
    for (std::int64_t column = 0; column < classes_; column += kStripSize) {
      const std::int64_t count = std::min(kStripSize, classes_ - column);
      float* weights = weights_ + column;
      float factor = exp_nonpositive(shifts_[column / kStripSize] - largest_) * inverse_sum;
      if (label >= column && label < column + count) {
        for (std::int64_t i = 0; i < count; ++i) weights[i] *= factor;
        weights[label - column] -= 1;
        factor = 1;
      }
      out.write(first + column, count, weights, factor * seed);
    }
  }

 private:
  void add_strip(const float* __restrict logits, std::int64_t count, float* __restrict weights) {
    const float shift = largest_of(logits, count, largest_);
    for (std::int64_t i = 0; i < count; ++i) weights[i] = exp_nonpositive(logits[i] - shift);
    sum_ = sum_ * exp_nonpositive(largest_ - shift) + sum_over(count, [&](std::int64_t i) { return weights[i]; });
    largest_ = shift;
  }

  std::int64_t classes_;
  float* weights_;
  float* shifts_;
  float largest_ = std::numeric_limits<float>::lowest();  ///< Finite, so that a strip of -∞ gives zeros.
  double sum_ = 0;
};

float logit_of(const Elements& logits, std::int64_t first, std::int64_t classes, std::int64_t label) {
  float logit = std::numeric_limits<float>::quiet_NaN();
  if (label < classes) logits.read(first + label, 1, &logit);
  return logit;
}

}  // namespace

void run(const Context& context, const op::CrossEntropy& op) {
  const Elements logits(op.logits);
  const Output gradient(op.logits_grad, op.amax);
  const float* seed = op.logits_grad.defined() ? op.seed.data<float>() : nullptr;
  const bool seed_per_row = seed != nullptr && op.seed.numel() > 1;
  const auto* labels = op.labels.data<std::int32_t>();
  const Extent extent = extent_of(op.logits);
  const std::int64_t classes = extent.columns;
  const WorkerRows weights(context, classes);
  const WorkerRows shifts(context, ceil_div(classes, kStripSize));
  const Scratch<double> losses(context, extent.rows);

  parallel_for(context, extent.rows, grain_for(classes), [&](const Chunk& chunk) {
    for (std::int64_t row = chunk.begin; row < chunk.end; ++row) {
      const std::int64_t first = row * classes;
      if (labels[row] >= 0) {
        const Softmax softmax(logits, first, classes, weights.of(chunk), shifts.of(chunk));
        losses[row] = softmax.loss(logit_of(logits, first, classes, labels[row]));
        if (seed != nullptr) softmax.write_gradient(labels[row], seed[seed_per_row ? row : 0], gradient, first);
      } else if (seed != nullptr) {
        std::fill_n(weights.of(chunk), classes, 0.0F);
        gradient.write(first, classes, weights.of(chunk));
      }
    }
  });

  auto* row_losses = data_if_defined<float>(op.losses);
  LossTotals* totals = op.totals.defined() ? op.totals.data() : nullptr;
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const bool counts = labels[row] >= 0;
    if (row_losses != nullptr) row_losses[row] = counts ? static_cast<float>(losses[row]) : 0.0F;
    if (totals != nullptr && counts) *totals = {totals->sum + losses[row], totals->count + 1};
  }
}

void run(const Context& /*context*/, const op::SumLosses& op) {
  const auto* losses = op.losses.data<float>();
  LossTotals& totals = *op.totals.data();
  totals.sum += sum_over(op.losses.numel(), [&](std::int64_t i) { return double{losses[i]}; });
  totals.count += op.losses.numel();
}

FP8TRAIN_CPU_END
