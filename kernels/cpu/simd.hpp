// Vectors of FP32 for the instruction set being compiled, and their way from and to every floating dtype.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "fp8train/dtype.hpp"

#if defined(FP8TRAIN_CPU_AVX512)
#include "kernels/cpu/simd/avx512.hpp"
#elif defined(FP8TRAIN_CPU_AVX2)
#include "kernels/cpu/simd/avx2.hpp"
#elif defined(FP8TRAIN_CPU_NEON)
#include "kernels/cpu/simd/neon.hpp"
#else
#include "kernels/cpu/simd/portable.hpp"
#endif

FP8TRAIN_CPU_BEGIN

// ---- Arithmetic

/// 0, 1, 2 and so on.
FP8TRAIN_INLINE Ints lane_indices() {
  Ints indices{};
  for (int lane = 0; lane < kLanes; ++lane) indices[lane] = lane;
  return indices;
}

/// Lane i of the result is lane i ^ Distance of `x`.
template <int Distance, class Vector, int... Lanes>
FP8TRAIN_INLINE Vector swap_lanes(Vector x, std::integer_sequence<int, Lanes...> /*all*/) {
  return __builtin_shufflevector(x, x, (Lanes ^ Distance)...);
}

/// Adds the lanes pairwise, in a fixed order, and gives the sum in all of them.
template <int Distance = kLanes / 2, class Vector>
FP8TRAIN_INLINE Vector spread_sum(Vector x) {
  x += swap_lanes<Distance>(x, std::make_integer_sequence<int, kLanes>());
  if constexpr (Distance > 1) x = spread_sum<Distance / 2>(x);
  return x;
}

FP8TRAIN_INLINE float sum_lanes(Floats x) { return spread_sum(x)[0]; }

/// The largest lane, in all of them.
template <int Distance = kLanes / 2>
FP8TRAIN_INLINE Ints spread_max(Ints x) {
  const Ints other = swap_lanes<Distance>(x, std::make_integer_sequence<int, kLanes>());
  x = x > other ? x : other;
  if constexpr (Distance > 1) x = spread_max<Distance / 2>(x);
  return x;
}

/// e^x, within 3e-7 of its size. Keeps NaN. Gives 0 below -87.7 and infinity above 88.4.
FP8TRAIN_INLINE Floats exp(Floats x) {
  constexpr float kLog2E = 1.44269504F;
  constexpr float kLn2High = 0x1.62e4p-1F;  // Short, so that its product with n is exact.
  constexpr float kLn2Low = 0x1.7f7d1cp-20F;
  constexpr float kRounder = 0x1.8p23F + 127;  // Adding it rounds to an integer, and leaves n's biased exponent.

  // e^x = 2^n × e^r, with |r| <= ln(2) / 2. At the limits the exponent's bits are those of 0 and of infinity.
  x = min(broadcast(89.0F), max(broadcast(-88.0F), x));
  const Floats rounded = multiply_add(x, broadcast(kLog2E), broadcast(kRounder));
  const Floats n = rounded - kRounder;
  const Floats r = multiply_add(n, broadcast(-kLn2Low), multiply_add(n, broadcast(-kLn2High), x));
  Floats series = multiply_add(broadcast(1.0F / 720), r, broadcast(1.0F / 120));
  series = multiply_add(series, r, broadcast(1.0F / 24));
  series = multiply_add(series, r, broadcast(1.0F / 6));
  series = multiply_add(series, r, broadcast(0.5F));
  series = multiply_add(series, r, broadcast(1.0F));
  series = multiply_add(series, r, broadcast(1.0F));
  return series * as<Floats>(as<Words>(rounded) << 23);
}

// ---- Dtypes

/// What holds one element of a floating dtype in memory.
template <DType D>
using Stored =
    std::conditional_t<D == DType::F32, float, std::conditional_t<size_of(D) == 2, std::uint16_t, std::uint8_t>>;

/// Rounds to nearest even, and keeps NaN. The result is in the upper half of each word; the lower half is arbitrary.
FP8TRAIN_INLINE Words round_to_bf16_bits(Floats x) {
  const auto bits = as<Words>(x);
  return x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;  // NOLINT(misc-redundant-expression)
}

/// A vector of any type, from or to an address of any alignment.
template <class Vector>
FP8TRAIN_INLINE Vector load_bits(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class Vector>
FP8TRAIN_INLINE void store_bits(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof(vector));
}

/// kLanes elements of a floating dtype.
template <DType D = DType::F32>
FP8TRAIN_INLINE Floats load(const Stored<D>* from) {
  if constexpr (D == DType::F32) {
    return load_bits<Floats>(from);
  } else if constexpr (D == DType::BF16) {
    return as<Floats>(widen(load_bits<Halves>(from)) << 16);
  } else if constexpr (D == DType::F16) {
    return from_f16(load_bits<Halves>(from));
  } else if constexpr (D == DType::E5M2) {
    return from_f16(load_signed_bytes(from) << 8);
  } else if constexpr (D == DType::UE4M4) {
    // Shifted, the code is the F16 of a 256th of its value. Only NaN carries into the exponent's top bit.
    const Halves shifted = (load_signed_bytes(from) & 0xff) << 6;
    return from_f16(shifted | ((shifted + 0x40) & 0x4000)) * 256.0F;
  } else {
    static_assert(D == DType::E4M3);
    // Likewise, but for a copy of the sign in that bit. It must be 1 for NaN alone.
    const Halves shifted = load_signed_bytes(from) << 7;
    return from_f16(shifted ^ ((shifted + 0x80) & 0x4000)) * 256.0F;
  }
}

/// kLanes elements of F32, BF16 or F16, rounded to nearest even.
template <DType D = DType::F32>
FP8TRAIN_INLINE void store(Stored<D>* to, Floats x) {
  if constexpr (D == DType::F32) {
    store_bits(to, x);
  } else if constexpr (D == DType::BF16) {
    store_bits(to, narrow(round_to_bf16_bits(x) >> 16));
  } else {
    static_assert(D == DType::F16);
    store_bits(to, to_f16(x));
  }
}

/// The first `count` elements, at most kLanes, and zeros after them. Reads no others.
template <DType D = DType::F32>
FP8TRAIN_INLINE Floats load(const Stored<D>* from, std::int64_t count) {
  if (count >= kLanes) [[likely]] {
    return load<D>(from);
  }
  Stored<D> padded[kLanes] = {};
  if (count > 0) copy_part(padded, from, count * size_of(D));
  return load<D>(padded);
}

/// Writes only the first `count` elements, at most kLanes.
template <DType D = DType::F32>
FP8TRAIN_INLINE void store(Stored<D>* to, Floats x, std::int64_t count) {
  if (count >= kLanes) [[likely]] {
    store<D>(to, x);
  } else if (count > 0) {
    Stored<D> padded[kLanes];
    store<D>(padded, x);
    copy_part(to, padded, count * size_of(D));
  }
}

/// Calls body.template operator()<D>() with the D among `Dtypes` that equals `dtype`.
template <DType... Dtypes, class Body>
FP8TRAIN_INLINE void with_dtype(DType dtype, const Body& body) {
  ((dtype == Dtypes ? body.template operator()<Dtypes>() : void()), ...);
}

template <class Body>
FP8TRAIN_INLINE void with_plain_dtype(DType dtype, const Body& body) {
  with_dtype<DType::F32, DType::BF16, DType::F16>(dtype, body);
}

FP8TRAIN_CPU_END
