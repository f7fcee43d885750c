// The residual addition and the LayerNorm or RMSNorm, a row at a time.
#include <cmath>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// A row of the `moments` tensor.
struct Moments {
  float mean;
  float inverse_deviation;
};

/// In two passes, because the mean of the squares cancels badly when a row's mean is large.
Moments moments_of(const float* x, std::int64_t count, float epsilon, bool centred) {
  const auto size = static_cast<float>(count);
  const float mean = centred ? sum_over(count, [&](std::int64_t i) { return x[i]; }) / size : 0;
  const float variance = sum_over(count, [&](std::int64_t i) { return (x[i] - mean) * (x[i] - mean); }) / size;
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

/// Turns the gradient of the normalised row into that of the row before.
void pass_back(float* __restrict grad, const float* __restrict normalised, std::int64_t count, float inverse_deviation,
               bool centred) {
  const auto size = static_cast<float>(count);
  const float mean = centred ? sum_over(count, [&](std::int64_t i) { return grad[i]; }) / size : 0;
  const float along = sum_over(count, [&](std::int64_t i) { return grad[i] * normalised[i]; }) / size;
  for (std::int64_t i = 0; i < count; ++i) grad[i] = (grad[i] - mean - along * normalised[i]) * inverse_deviation;
}

}  // namespace

void run(const Context& context, const op::AddNorm& op) {
  const Elements in(op.in);
  const Elements stream(op.stream);
  const Elements sum(op.sum);
  const Output out(op.out, op.amax);
  const auto* weight = op.weight.data<float>();
  const auto* bias = data_if_defined<float>(op.bias);
  auto* all_moments = op.moments.data<Moments>();
  const Extent extent = extent_of(op.in);
  const WorkerRows values(context, extent.columns);
  const WorkerRows buffers(context, extent.columns);

  parallel_for(context, extent.rows, grain_for(extent.columns), [&](const Chunk& chunk) {
    const std::int64_t count = extent.columns;
    float* __restrict x = values.of(chunk);
    for (std::int64_t row = chunk.begin; row < chunk.end; ++row) {
      const std::int64_t first = row * count;
      in.read(first, count, x);
      if (stream.defined()) {
        add_to(x, stream.view(first, count, buffers.of(chunk)), count);
        sum.write(first, count, x);
        sum.read(first, count, x);  // Backward sees only the rounded sum.
      }
      const Moments moments = moments_of(x, count, op.epsilon, op.centred);
      for (std::int64_t i = 0; i < count; ++i) x[i] = (x[i] - moments.mean) * moments.inverse_deviation * weight[i];
      if (bias != nullptr) add_to(x, bias, count);
      out.write(first, count, x);
      all_moments[row] = moments;
    }
  });
}

void run(const Context& context, const op::AddNormBackward& op) {
  const Elements sum(op.sum);
  const Elements out_grad(op.out_grad);
  const Elements sum_grad(op.sum_grad);
  const Output in_grad(op.in_grad, op.amax);
  const auto* weight = op.weight.data<float>();
  const auto* all_moments = op.moments.data<Moments>();
  const Extent extent = extent_of(op.sum);
  const WorkerRows values(context, extent.columns);
  const WorkerRows grads(context, extent.columns);
  const ColumnTotals weight_totals(context, extent);
  const ColumnTotals bias_totals(context, extent);

  parallel_for(context, extent.rows, weight_totals.grain(), [&](const Chunk& chunk) {
    const std::int64_t count = extent.columns;
    float* __restrict x = values.of(chunk);
    float* __restrict grad = grads.of(chunk);
    float* __restrict weight_grad = weight_totals.start(chunk);
    float* __restrict bias_grad = bias_totals.start(chunk);
    for (std::int64_t row = chunk.begin; row < chunk.end; ++row) {
      const std::int64_t first = row * count;
      const Moments moments = all_moments[row];
      sum.read(first, count, x);
      out_grad.read(first, count, grad);
      if (op.bias_grad.defined()) add_to(bias_grad, grad, count);
      for (std::int64_t i = 0; i < count; ++i) {
        x[i] = (x[i] - moments.mean) * moments.inverse_deviation;
        weight_grad[i] += grad[i] * x[i];
        grad[i] *= weight[i];
      }
      pass_back(grad, x, count, moments.inverse_deviation, op.centred);
      if (sum_grad.defined()) add_to(grad, sum_grad.view(first, count, x), count);
      in_grad.write(first, count, grad);
    }
  });
  weight_totals.add_into(op.weight_grad);
  bias_totals.add_into(op.bias_grad);
}

FP8TRAIN_CPU_END
