// Softmax cross-entropy and its gradient, with one exponential for each logit.
#include <cmath>
#include <limits>

#include "kernels/common/element_functions.hpp"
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

/// x ↦ limit · tanh(x / limit), or the identity if the limit is 0.
struct Softcap {
  bool active() const { return limit > 0; }
  FP8TRAIN_INLINE float tanh_of(float logit) const { return element::tanh(logit * (1 / limit)); }
  FP8TRAIN_INLINE static float slope_from(float tanh) { return fmaf(-tanh, tanh, 1); }

  float value(float logit) const { return active() ? limit * tanh_of(logit) : logit; }
  float slope(float logit) const { return active() ? slope_from(tanh_of(logit)) : 1; }

  float limit;
};

/// One row's softmax. It reads the logits only once, so each strip's exponentials are relative to the largest logit up
/// to that strip, and a factor for each strip makes up for it.
class Softmax {
 public:
  /// `weights` has room for the row, and `shifts` for a number for each strip.
  Softmax(const Elements& logits, std::int64_t first, std::int64_t classes, Softcap cap, float* weights, float* shifts)
      : classes_(classes), cap_(cap), weights_(weights), shifts_(shifts) {
    Strip<> buffer;
    for (std::int64_t column = 0; column < classes; column += kStripSize) {
      const std::int64_t count = std::min(kStripSize, classes - column);
      const float* strip = logits.view(first + column, count, buffer.data);
      cap.active() ? add_capped_strip(strip, count, weights + column) : add_strip(strip, count, weights + column);
      shifts[column / kStripSize] = largest_;
    }
  }

  double loss(float logit) const { return std::log(sum_) + (static_cast<double>(largest_) - cap_.value(logit)); }

  void write_gradient(std::int64_t label, float logit, float seed, const Output& out, std::int64_t first) const {
    const auto inverse_sum = static_cast<float>(1 / sum_);
    for (std::int64_t column = 0; column < classes_; column += kStripSize) {
      const std::int64_t count = std::min(kStripSize, classes_ - column);
      float* weights = weights_ + column;
      float factor = exp_nonpositive(shifts_[column / kStripSize] - largest_) * inverse_sum;
      if (label >= column && label < column + count) {
        for (std::int64_t i = 0; i < count; ++i) weights[i] *= factor;
        weights[label - column] -= cap_.slope(logit);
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

  void add_capped_strip(const float* __restrict logits, std::int64_t count, float* __restrict weights) {
    const Softcap cap = cap_;
    Strip<> capped;
    Strip<> slopes;
    for (std::int64_t i = 0; i < count; ++i) {
      const float tanh = cap.tanh_of(logits[i]);
      capped[i] = cap.limit * tanh;
      slopes[i] = Softcap::slope_from(tanh);
    }
    add_strip(capped.data, count, weights);
    for (std::int64_t i = 0; i < count; ++i) weights[i] *= slopes[i];
  }

  std::int64_t classes_;
  Softcap cap_;
  float* weights_;  ///< Each exponential, times the cap's slope.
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
        const Softmax softmax(logits, first, classes, {op.softcap}, weights.of(chunk), shifts.of(chunk));
        const float logit = logit_of(logits, first, classes, labels[row]);
        losses[row] = softmax.loss(logit);
        if (seed != nullptr) softmax.write_gradient(labels[row], logit, seed[seed_per_row ? row : 0], gradient, first);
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
