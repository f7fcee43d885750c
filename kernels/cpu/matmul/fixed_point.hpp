// Matmuls in 16-bit integers, of which an x86 CPU multiplies up to three times as many as it does FP32 numbers.
//
// Each packed line is rounded to multiples of its own step: the smallest power of two that keeps its integers below
// 2^14 and their L2 norm below 2^15.5. By Cauchy-Schwarz no dot product then passes 2^31, so sums are exact, and need
// not be flushed on the way. Rounding to nearest keeps a number with p significant bits from 2^(p - 1) steps on.
//
// Two such integers can be added in 16 bits. That allows Winograd's inner product (1968), which trades every second
// multiplication for two additions:
//
//     a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) - a₀a₁ - b₀b₁
//
// The last two terms belong to one line each, and are summed once, as its correction. The identity also holds modulo
// 2^32, so partial sums may wrap, and a kernel can mix both forms in whatever ratio fills the CPU's ports.
#pragma once

#include <cstdint>

#include "kernels/cpu/context.hpp"
#include "kernels/cpu/matmul/pack.hpp"

FP8TRAIN_CPU_BEGIN

#if defined(FP8TRAIN_CPU_AVX)
inline constexpr bool kHasFixedPoint = true;
#else
inline constexpr bool kHasFixedPoint = false;
#endif

/// The tile is kTileColumns wide. Two words of each operand are in registers at once, which leaves fewer for sums.
inline constexpr std::int64_t kFixedPointTileRows = kLanes == 16 ? 6 : 4;

/// A line's words_for() are followed by its step, as a float, and then by its correction.
inline constexpr std::int64_t kFixedPointTrailer = 2;

enum class FixedPointRounding {
  Nearest,
  /// Carries each error on to a later number. A softmax's gradient needs it: its many small probabilities would all
  /// round to zero, and no longer cancel what the rows of a head's weight have in common.
  KeepSum,
};

/// These round lines that were packed as Packing::Pair, in place. A line with a NaN or an infinity gets a step of NaN.
void left_to_fixed_point(const WordMatrix& left, std::int64_t lines, std::int64_t depth, FixedPointRounding rounding);
void right_to_fixed_point(const WordMatrix& panel, std::int64_t depth);

/// As multiply(), for a `right` and `sums` whose width and stride are kTileColumns.
void multiply_fixed_point(const PackedMatmul& matmul, IntegerUnits units);

FP8TRAIN_CPU_END
