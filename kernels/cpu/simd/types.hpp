// The vector types. They are the compiler's own, so arithmetic, comparisons, ?: and [] work lane by lane, and a scalar
// operand stands for all lanes. A comparison gives Ints of 0 or -1.
#pragma once

#include <cstdint>

#include "kernels/common/config.hpp"
#include "kernels/cpu/target.hpp"

FP8TRAIN_CPU_BEGIN

#if defined(FP8TRAIN_CPU_AVX512)
inline constexpr std::int64_t kLanes = 16;
#elif defined(FP8TRAIN_CPU_AVX2)
inline constexpr std::int64_t kLanes = 8;
#else
inline constexpr std::int64_t kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Longs = std::uint64_t __attribute__((vector_size(4 * kLanes)));  ///< Each of two words.
using Shorts = std::int16_t __attribute__((vector_size(4 * kLanes)));  ///< Two in each word.
using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));

/// std::bit_cast, which is compiled for the baseline and so cannot take a wide vector.
template <class To, class From>
FP8TRAIN_INLINE To as(const From& from) {
  return __builtin_bit_cast(To, from);
}

FP8TRAIN_INLINE Floats broadcast(float value) { return value - Floats{}; }

FP8TRAIN_CPU_END
