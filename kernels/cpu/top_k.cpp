#include <algorithm>
#include <functional>

#include "kernels/common/rank.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"

FP8TRAIN_CPU_BEGIN

void run(const Context& context, const op::TopK& op) {
  const Extent extent = extent_of(op.in);
  const std::int64_t k = op.indices.size(-1);
  const std::int64_t stride = round_up(extent.columns, kThreadSpacing);
  const Scratch<std::int64_t> scratch(context, context.threads * stride);
  parallel_for(context, extent.rows, grain_for(extent.columns), [&](const Chunk& chunk) {
    std::int64_t* const ranks = scratch.data() + chunk.worker * stride;
    for (std::int64_t row = chunk.begin; row < chunk.end; ++row) {
      const float* const values = op.in.data<float>() + row * extent.columns;
      for (std::int64_t column = 0; column < extent.columns; ++column) ranks[column] = rank_of(values[column], column);
      std::partial_sort(ranks, ranks + k, ranks + extent.columns, std::greater());
      std::transform(ranks, ranks + k, op.indices.data<std::int32_t>() + row * k, column_of_rank);
    }
  });
}

FP8TRAIN_CPU_END
