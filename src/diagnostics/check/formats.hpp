// The floating dtypes and their scales, from their definitions: arithmetic on doubles, where the kernels work on bits.
#pragma once

#include <cstdint>

#include "fp8train/tensor.hpp"

namespace fp8train::check {

enum class Direction : std::uint8_t { Nearest, Down, Up };

struct Format {
  int exponent_bits;
  int mantissa_bits;
  double max;
  bool has_infinity;
  bool saturates;

  /// The gap between the two numbers of the format that surround `value`.
  double spacing(double value) const;
  /// Ties go to even. Beyond `max` it saturates or gives infinity.
  double round(double value, Direction direction = Direction::Nearest) const;
  /// The code of a number that the format holds.
  std::uint32_t encode(double value) const;
  double decode(std::uint32_t code) const;

  /// The smallest normal FP32 power of two that brings `amax` within range.
  double block_scale(double amax) const;
};

const Format& format_of(DType dtype);

/// The index of the scale that applies to an element; 0 under Scaling::None.
std::int64_t scale_index(Scaling scaling, std::int64_t columns, std::int64_t element);

inline double to_fp32(double value) { return static_cast<float>(value); }

}  // namespace fp8train::check
