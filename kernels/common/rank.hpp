// The order in which op::TopK takes a row's values.
#pragma once

#include <cstdint>

#include "kernels/common/float_bits.hpp"

namespace fp8train {

inline constexpr std::int64_t kRankColumns = std::int64_t{1} << 31;

/// Larger for a larger value, with NaN as the largest; for equal values, larger for a lower column. Never negative.
FP8TRAIN_INLINE std::int64_t rank_of(float value, std::int64_t column) {
  const Magnitude size = smaller(magnitude(value), kInfiniteMagnitude + 1);
  const std::int64_t order = std::int64_t{kInfiniteMagnitude} + (value < 0 ? -size : size);
  return order * kRankColumns + (kRankColumns - 1 - column);
}

FP8TRAIN_INLINE std::int32_t column_of_rank(std::int64_t rank) {
  return static_cast<std::int32_t>(kRankColumns - 1 - rank % kRankColumns);
}

}  // namespace fp8train
