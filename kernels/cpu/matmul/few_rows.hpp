// The matmuls of generation, whose time is that of reading the weight. They pack nothing: each row of the weight is
// read once, front to back, and multiplied by every token as it passes. So they sum in another order than tiles do.
#pragma once

#include <cstdint>

#include "kernels/cpu/context.hpp"
#include "kernels/cpu/simd/types.hpp"
#include "kernels/operations.hpp"

FP8TRAIN_CPU_BEGIN

/// With more rows, arithmetic takes longer than memory.
inline constexpr std::int64_t kFewRows = 4;

inline bool has_few_rows(const op::Matmul& op) {
  const Scaling scaling = op.a.scaling();
  return rows_of(op.out) <= kFewRows && !op.a_transposed && !op.b_transposed &&
         (scaling == Scaling::None || scaling == Scaling::PerTensor);
}

/// In words.
inline std::int64_t few_rows_scratch(const op::Matmul& op) {
  return rows_of(op.a) * round_up(columns_of(op.a), kLanes);
}

void multiply_few_rows(const Context& context, const op::Matmul& op);

FP8TRAIN_CPU_END
