// The innermost matmul, on which Matmul and Attention are built. It reads operands that pack.hpp has decoded
// into 32-bit words, and sums in FP32.
#pragma once

#include <cstdint>

#include "fp8train/dtype.hpp"
#include "kernels/cpu/simd/types.hpp"

FP8TRAIN_CPU_BEGIN

/// What a word holds. Buffers of words are typed as float either way.
enum class Packing {
  Single,  ///< One FP32 number.
  Pair,    ///< Two BF16 numbers that are neighbours in depth, the dimension that is summed over.
};

/// Whether multiply() takes pairs. On any x86 CPU they are also the first step to fixed point.
#if defined(FP8TRAIN_CPU_AVX512_BF16)
inline constexpr bool kHasPairs = true;
#else
inline constexpr bool kHasPairs = false;
#endif

/// The tile of sums that stays in registers; for Eigen, which tiles again, one that repays a call.
#if defined(FP8TRAIN_CPU_AVX512)
inline constexpr std::int64_t kTileRows = 8;
inline constexpr std::int64_t kTileColumns = 48;
#elif defined(FP8TRAIN_CPU_AVX2) || defined(FP8TRAIN_CPU_NEON)
inline constexpr std::int64_t kTileRows = 6;
inline constexpr std::int64_t kTileColumns = 16;
#else
inline constexpr std::int64_t kTileRows = 48;
inline constexpr std::int64_t kTileColumns = 96;
#endif

/// The fastest packing that holds every value of `dtype` exactly.
constexpr Packing packing_for(DType dtype) {
  return kHasPairs && dtype != DType::F32 && dtype != DType::F16 ? Packing::Pair : Packing::Single;
}

constexpr std::int64_t depth_per_word(Packing packing) { return packing == Packing::Pair ? 2 : 1; }

/// A row-major matrix of words, or of sums.
struct WordMatrix {
  float* data;
  std::int64_t stride;

  float* row(std::int64_t index) const { return data + index * stride; }
  WordMatrix from(std::int64_t first_row, std::int64_t first_column) const {
    return {row(first_row) + first_column, stride};
  }
};

/// sums[rows, columns] = left[rows, depth] × right[depth, columns]. The bits of a sum depend only on its own row of
/// `left` and column of `right`, not on where they lie.
struct PackedMatmul {
  Packing packing;
  std::int64_t rows;     ///< Eigen's version rounds it up to kLanes: `left` and `sums` must have the room.
  std::int64_t columns;  ///< kTileColumns, or a multiple of 2 × kLanes.
  std::int64_t depth;    ///< In numbers, not words; at least 1.
  WordMatrix left;
  WordMatrix right;
  WordMatrix sums;
  bool accumulate = false;  ///< Adds to `sums`.
};

void multiply(const PackedMatmul& matmul);

FP8TRAIN_CPU_END
