// How a thread moves a run of elements between memory and registers, 16 bytes at a time.
//
// Loading and decoding are separate steps: a thread waits for memory only when it decodes, so a kernel that loads
// everything first has all its loads in flight together.
#pragma once

#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/dispatch.cuh"
#include "kernels/cuda/ptx.cuh"

namespace fp8train::cuda {

inline constexpr int kAccessBytes = 16;

/// The elements that one access moves.
template <class Format>
inline constexpr int kPackSize = kAccessBytes / sizeof(CodeOf<Format>);

template <int N>
struct Floats {
  __device__ __forceinline__ float& operator[](int i) { return value[i]; }
  __device__ __forceinline__ float operator[](int i) const { return value[i]; }

  __device__ __forceinline__ Floats operator*(float factor) const {
    Floats product;
#pragma unroll
    for (int i = 0; i < N; ++i) product[i] = value[i] * factor;
    return product;
  }

  __device__ __forceinline__ Floats& operator+=(const Floats& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) value[i] += other[i];
    return *this;
  }

  __device__ __forceinline__ float sum() const {
    float total = value[0];
#pragma unroll
    for (int i = 1; i < N; ++i) total += value[i];
    return total;
  }

  __device__ __forceinline__ Magnitude amax() const {
    float largest = value[0];
#pragma unroll
    for (int i = 1; i < N; ++i) largest = ptx::max_magnitude(largest, value[i]);
    return magnitude(largest);
  }

  /// Replaces the values from index `count` on.
  __device__ __forceinline__ void fill_tail(int count, float filler) {
    if (count >= N) return;
#pragma unroll
    for (int i = 0; i < N; ++i) value[i] = i < count ? value[i] : filler;
  }

  float value[N];
};

template <int N>
__device__ __forceinline__ float add_products(float sum, const Floats<N>& a, const Floats<N>& b) {
#pragma unroll
  for (int i = 0; i < N; ++i) sum = fmaf(a[i], b[i], sum);
  return sum;
}

/// N codes as they lie in memory.
template <class Format, int N = kPackSize<Format>>
struct Pack {
  using Code = CodeOf<Format>;
  static constexpr int kPerWord = sizeof(std::uint32_t) / sizeof(Code);
  static constexpr int kCodeBits = 32 / kPerWord;
  static constexpr int kWords = N / kPerWord;
  /// What one access moves, and so what the pack must be aligned to.
  using Unit = std::conditional_t<kWords == 1, std::uint32_t, std::conditional_t<kWords == 2, uint2, uint4>>;
  static constexpr int kUnits = N * sizeof(Code) / sizeof(Unit);

  __device__ __forceinline__ Code code(int i) const {
    if constexpr (kPerWord == 1) {
      return from_bits(word[i]);
    } else {
      return static_cast<Code>(word[i / kPerWord] >> (i % kPerWord * kCodeBits));
    }
  }

  /// Fills a place that is still zero.
  __device__ __forceinline__ void put(int i, Code code) {
    if constexpr (kPerWord == 1) {
      word[i] = to_bits(code);
    } else {
      word[i / kPerWord] |= std::uint32_t{code} << (i % kPerWord * kCodeBits);
    }
  }

  /// Of a format with a sign bit.
  __device__ __forceinline__ int count_nonzero() const {
    constexpr std::uint32_t kUnsigned = kPerWord == 1 ? 0x7fffffffU : kPerWord == 2 ? 0x7fff7fffU : 0x7f7f7f7fU;
    int count = 0;
#pragma unroll
    for (int i = 0; i < kWords; ++i) count += __popc(((word[i] & kUnsigned) + kUnsigned) & ~kUnsigned);
    return count;
  }

  /// Whether `count` elements from `address` on can be moved as units.
  __device__ __forceinline__ static bool is_whole(const Code* address, int count) {
    return count >= N && reinterpret_cast<std::uintptr_t>(address) % sizeof(Unit) == 0;
  }

  __device__ __forceinline__ static Pack load_whole(const Code* address) {
    const auto* units = reinterpret_cast<const Unit*>(address);
    Pack pack;
    if constexpr (kWords == 1) {
      pack.word[0] = *units;
    } else if constexpr (kWords == 2) {
      const uint2 two = *units;
      pack = {{two.x, two.y}};
    } else {
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        const uint4 four = units[i / 4];
        pack.word[i] = four.x;
        pack.word[i + 1] = four.y;
        pack.word[i + 2] = four.z;
        pack.word[i + 3] = four.w;
      }
    }
    return pack;
  }

  __device__ __forceinline__ Unit unit(int i) const {
    if constexpr (kWords == 1) {
      return word[0];
    } else if constexpr (kWords == 2) {
      return {word[0], word[1]};
    } else {
      return {word[4 * i], word[4 * i + 1], word[4 * i + 2], word[4 * i + 3]};
    }
  }

  /// To global memory. __stwb is the ordinary store, but nvcc cannot split it into words, as it does some assignments.
  __device__ __forceinline__ void store_whole(Code* address) const {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) __stwb(reinterpret_cast<Unit*>(address) + i, unit(i));
  }

  __device__ __forceinline__ void store_shared(Code* address) const {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) reinterpret_cast<Unit*>(address)[i] = unit(i);
  }

  std::uint32_t word[kWords];
};

/// How many of a run of N elements exist, if `remaining` are left from its start.
template <int N>
__device__ __forceinline__ int count_within(std::int64_t remaining) {
  return static_cast<int>(larger<std::int64_t>(smaller<std::int64_t>(remaining, N), 0));
}

/// The `count` elements from data[first] on, followed by zeros. Any alignment works.
template <class Format, int N = kPackSize<Format>>
__device__ __forceinline__ Pack<Format, N> load(const CodeOf<Format>* data, std::int64_t first, int count) {
  Pack<Format, N> pack{};
  if (count <= 0) return pack;
  data += first;
  if (pack.is_whole(data, count)) return pack.load_whole(data);
#pragma unroll
  for (int i = 0; i < N; ++i) pack.put(i, i < count ? data[i] : CodeOf<Format>{});
  return pack;
}

/// Writes the pack's first `count` elements from data[first] on. Any alignment works.
template <class Format, int N>
__device__ __forceinline__ void store(CodeOf<Format>* data, std::int64_t first, int count,
                                      const Pack<Format, N>& pack) {
  if (count <= 0) return;
  data += first;
  if (pack.is_whole(data, count)) return pack.store_whole(data);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) data[i] = pack.code(i);
  }
}

// The GPU's conversions match kernels/common/formats.hpp, except that every NaN comes out as the positive
// code of all ones. So does any arithmetic on a NaN here, whereas a CPU passes its sign and payload on.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
inline constexpr bool kHasFp8Conversions = false;  // cuda_fp8.h would go through FP64.
#else
inline constexpr bool kHasFp8Conversions = true;
#endif

template <class Format>
inline constexpr bool kUsesFp8Conversions = kHasFp8Conversions &&
                                            (kDTypeOf<Format> == DType::E4M3 || kDTypeOf<Format> == DType::E5M2);

template <class Format>
inline constexpr __nv_fp8_interpretation_t kFp8Kind = kDTypeOf<Format> == DType::E4M3 ? __NV_E4M3 : __NV_E5M2;

template <class Format, int N>
__device__ __forceinline__ Floats<N> decode(const Pack<Format, N>& pack) {
  Floats<N> values;
#pragma unroll
  for (int i = 0; i < N; i += 2) {
    float2 pair;
    if constexpr (kUsesFp8Conversions<Format>) {
      const auto codes = static_cast<__nv_fp8x2_storage_t>(pack.word[i / 4] >> (i % 4 * 8));
      pair = __half22float2(__nv_cvt_fp8x2_to_halfraw2(codes, kFp8Kind<Format>));
    } else if constexpr (kDTypeOf<Format> == DType::F16) {
      pair = __half22float2(__half2_raw{pack.code(i), pack.code(i + 1)});
    } else {
      pair = {Format::decode(pack.code(i)), Format::decode(pack.code(i + 1))};
    }
    values[i] = pair.x;
    values[i + 1] = pair.y;
  }
  return values;
}

/// Rounds to nearest even.
template <class Format, int N>
__device__ __forceinline__ Pack<Format, N> encode(const Floats<N>& values) {
  Pack<Format, N> pack{};
#pragma unroll
  for (int i = 0; i < N; i += 2) {
    if constexpr (kUsesFp8Conversions<Format>) {
      const std::uint32_t codes =
          __nv_cvt_float2_to_fp8x2({values[i], values[i + 1]}, __NV_SATFINITE, kFp8Kind<Format>);
      pack.word[i / 4] |= codes << (i % 4 * 8);
    } else if constexpr (sizeof(CodeOf<Format>) == 2) {
      pack.word[i / 2] = ptx::pack<Format>(values[i], values[i + 1]);
    } else {
      pack.put(i, Format::encode(values[i]));
      pack.put(i + 1, Format::encode(values[i + 1]));
    }
  }
  return pack;
}

/// Rounding keeps the order, so this turns the amax of some values into the amax of what they were rounded to.
template <class Format>
__device__ __forceinline__ Magnitude round_amax(Magnitude amax) {
  return magnitude(format::round_to<Format>(from_magnitude(amax)));
}

/// The stored numbers, without their scales, of an optional tensor whose dtype is one of `Choices`.
template <class Choices>
struct Elements {
  explicit Elements(const Tensor& tensor)
      : data(data_if_defined<void>(tensor)), dtype(tensor.defined() ? tensor.dtype() : DType::F32) {}

  template <int N>
  __device__ __forceinline__ Floats<N> read(std::int64_t first, int count) const {
    Floats<N> values;
    Choices::dispatch(dtype, [&]<class Format>(Format) {
      values = decode(load<Format, N>(static_cast<const CodeOf<Format>*>(data), first, count));
    });
    return values;
  }

  template <int N>
  __device__ __forceinline__ void write(std::int64_t first, int count, const Floats<N>& values) const {
    Choices::dispatch(dtype, [&]<class Format>(Format) {
      store(static_cast<CodeOf<Format>*>(data), first, count, encode<Format>(values));
    });
  }

  void* data;
  DType dtype;
};

}  // namespace fp8train::cuda
