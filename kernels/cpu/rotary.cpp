// Rotary position embeddings and the norm of each query and key head, a token at a time.
#include <cmath>

#include "kernels/common/rotation.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// The turns of one token, which all its heads share.
class Turns {
 public:
  /// A `direction` of -1 gives their transposes, for the backward pass.
  Turns(const op::Rotation& rotation, std::int64_t token, float direction) : pairs_(rotation.frequencies.numel()) {
    const std::int32_t position = rotation.positions.data<std::int32_t>()[token];
    const auto* frequencies = rotation.frequencies.data<std::uint64_t>();
    for (std::int64_t i = 0; i < pairs_; ++i) {
      const Turn turn = turn_at(position, frequencies[i]);
      cosines_[i] = rotation.amplitude * turn.cosine;
      sines_[i] = direction * rotation.amplitude * turn.sine;
    }
  }

  void apply(float* head) const {
#pragma omp simd
    for (std::int64_t i = 0; i < pairs_; ++i) rotate_pair(head[i], head[pairs_ + i], cosines_[i], sines_[i]);
  }

 private:
  std::int64_t pairs_;
  float cosines_[kLargestRotaryHead / 2];
  float sines_[kLargestRotaryHead / 2];
};

/// The query and key heads at the start of a row.
struct Heads {
  Heads(const op::Rotation& rotation, std::int64_t columns)
      : size(columns / (rotation.heads + 2 * rotation.key_value_heads)),
        queries(rotation.heads),
        count(queries + rotation.key_value_heads),
        query_weight(data_if_defined<float>(rotation.query_weight)),
        key_weight(data_if_defined<float>(rotation.key_weight)),
        epsilon(rotation.epsilon) {}

  bool normalised() const { return query_weight != nullptr; }
  const float* weight(std::int64_t head) const { return head < queries ? query_weight : key_weight; }

  float inverse_rms(const float* x) const {
    const float squares = sum_over(size, [&](std::int64_t i) { return x[i] * x[i]; });
    return 1 / std::sqrt(squares / static_cast<float>(size) + epsilon);
  }

  void normalise(float* __restrict x, const float* __restrict weights) const {
    const float inverse = inverse_rms(x);
    for (std::int64_t i = 0; i < size; ++i) x[i] = x[i] * inverse * weights[i];
  }

  /// Turns the gradient of normalise()'s result into that of `x`, which it overwrites.
  void pass_back(float* __restrict grad, float* __restrict x, const float* __restrict weights,
                 float* __restrict weight_grad) const {
    const float inverse = inverse_rms(x);
    for (std::int64_t i = 0; i < size; ++i) {
      x[i] *= inverse;
      weight_grad[i] += grad[i] * x[i];
      grad[i] *= weights[i];
    }
    const float along = sum_over(size, [&](std::int64_t i) { return grad[i] * x[i]; }) / static_cast<float>(size);
    for (std::int64_t i = 0; i < size; ++i) grad[i] = (grad[i] - along * x[i]) * inverse;
  }

  std::int64_t size;
  std::int64_t queries;
  std::int64_t count;
  const float* query_weight;
  const float* key_weight;
  float epsilon;
};

}  // namespace

void run(const Context& context, const op::Rotate& op) {
  const Elements in(op.in);
  const Elements out(op.out);
  const Extent extent = extent_of(op.in);
  const Heads heads(op.rotation, extent.columns);
  const WorkerRows rows(context, extent.columns);

  parallel_for(context, extent.rows, grain_for(extent.columns), [&](const Chunk& chunk) {
    float* row = rows.of(chunk);
    for (std::int64_t token = chunk.begin; token < chunk.end; ++token) {
      const Turns turns(op.rotation, token, 1);
      in.read(token * extent.columns, extent.columns, row);
      for (std::int64_t head = 0; head < heads.count; ++head) {
        if (heads.normalised()) heads.normalise(row + head * heads.size, heads.weight(head));
        turns.apply(row + head * heads.size);
      }
      out.write(token * extent.columns, extent.columns, row);
    }
  });
}

void run(const Context& context, const op::RotateBackward& op) {
  const Elements in(op.in);
  const Elements out_grad(op.out_grad);
  const Output in_grad(op.in_grad, op.amax);
  const Extent extent = extent_of(op.out_grad);
  const Heads heads(op.rotation, extent.columns);
  const WorkerRows grads(context, extent.columns);
  const ColumnTotals query_totals(context, extent, heads.size);
  const ColumnTotals key_totals(context, extent, heads.size);

  parallel_for(context, extent.rows, query_totals.grain(), [&](const Chunk& chunk) {
    float* row = grads.of(chunk);
    float* query_weight_grad = query_totals.start(chunk);
    float* key_weight_grad = key_totals.start(chunk);
    for (std::int64_t token = chunk.begin; token < chunk.end; ++token) {
      const Turns turns(op.rotation, token, -1);
      const std::int64_t first = token * extent.columns;
      out_grad.read(first, extent.columns, row);
      for (std::int64_t head = 0; head < heads.count; ++head) {
        float* grad = row + head * heads.size;
        turns.apply(grad);
        if (!heads.normalised()) continue;
        alignas(64) float x[kLargestRotaryHead];
        in.read(first + head * heads.size, heads.size, x);
        heads.pass_back(grad, x, heads.weight(head), head < heads.queries ? query_weight_grad : key_weight_grad);
      }
      in_grad.write(first, extent.columns, row);
    }
  });
  query_totals.add_into(op.query_weight_grad);
  key_totals.add_into(op.key_weight_grad);
}

FP8TRAIN_CPU_END
