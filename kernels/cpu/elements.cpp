#include "kernels/cpu/elements.hpp"

#include <atomic>

#include "kernels/common/formats.hpp"
#include "kernels/cpu/prefetcher.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

template <class Body>
FP8TRAIN_INLINE void with_floating_dtype(DType dtype, const Body& body) {
  using enum DType;
  with_dtype<F32, BF16, F16, E4M3, E5M2, UE4M4>(dtype, body);
}

template <DType D>
FP8TRAIN_INLINE void decode_vectors(const Stored<D>* from, std::int64_t count, float* to, float factor) {
  std::int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= count; i += kLanes) {
    prefetch_ahead(from + i);
    store(to + i, load<D>(from + i) * factor);
  }
  if (i < count) store(to + i, load<D>(from + i, count - i) * factor, count - i);
}

/// The compiler does not find the CPU's own conversion by itself.
void encode_f16(const float* from, std::int64_t count, std::uint16_t* to, float factor) {
  std::int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= count; i += kLanes) store<DType::F16>(to + i, load(from + i) * factor);
  if (i < count) store<DType::F16>(to + i, load(from + i, count - i) * factor, count - i);
}

template <class Format>
void encode(const float* __restrict from, std::int64_t count, typename Format::Code* __restrict to, float factor) {
  for (std::int64_t i = 0; i < count; ++i) to[i] = Format::encode(from[i] * factor);
}

void encode_bf16(const float* from, std::int64_t count, std::uint16_t* to, float factor) {
  std::int64_t i = 0;
#ifdef FP8TRAIN_CPU_AVX512_BF16
  // The CPU's own conversion flushes subnormal numbers, so it gives way at the first.
  constexpr int kSubnormal = 0x20;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    const Floats low = load(from + i) * factor;
    const Floats high = load(from + i + kLanes) * factor;
    if ((_mm512_fpclass_ps_mask(low, kSubnormal) | _mm512_fpclass_ps_mask(high, kSubnormal)) != 0) break;
    prefetch_ahead(to + i);
    store_bits(to + i, _mm512_cvtne2ps_pbh(high, low));
  }
#endif
  encode<format::BF16>(from + i, count - i, to + i, factor);
}

/// Without their signs, 16-bit codes order as their magnitudes do.
std::uint16_t largest_code(const std::uint16_t* codes, std::int64_t count) {
  std::int16_t largest = 0;
  for (std::int64_t i = 0; i < count; ++i) largest = larger(largest, static_cast<std::int16_t>(codes[i] & 0x7fff));
  return static_cast<std::uint16_t>(largest);
}

}  // namespace

Elements::Elements(const Tensor& tensor)
    : defined_(tensor.defined()),
      dtype_(defined_ ? tensor.dtype() : DType::F32),
      data_(data_if_defined<void>(tensor)) {}

void Elements::read(std::int64_t first, std::int64_t count, float* to, float factor) const {
  with_floating_dtype(dtype_, [&]<DType D>() { decode_vectors<D>(codes<Stored<D>>() + first, count, to, factor); });
}

void Elements::read_blocks(std::int64_t first_block, std::int64_t blocks, float* to, const float* factors) const {
  with_floating_dtype(dtype_, [&]<DType D>() {
    const Stored<D>* const from = codes<Stored<D>>() + first_block * kStateBlockSize;
    for (std::int64_t block = 0; block < blocks; ++block) {
      decode_vectors<D>(from + block * kStateBlockSize, kStateBlockSize, to + block * kStateBlockSize, factors[block]);
    }
  });
}

const float* Elements::view(std::int64_t first, std::int64_t count, float* buffer) const {
  if (dtype_ == DType::F32) return codes<float>() + first;
  read(first, count, buffer);
  return buffer;
}

void Elements::write(std::int64_t first, std::int64_t count, const float* from, float factor) const {
  switch (dtype_) {
    case DType::F32:
      return decode_vectors<DType::F32>(from, count, codes<float>() + first, factor);
    case DType::BF16:
      return encode_bf16(from, count, codes<std::uint16_t>() + first, factor);
    case DType::F16:
      return encode_f16(from, count, codes<std::uint16_t>() + first, factor);
    case DType::E4M3:
      return encode<format::E4M3>(from, count, codes<std::uint8_t>() + first, factor);
    case DType::E5M2:
      return encode<format::E5M2>(from, count, codes<std::uint8_t>() + first, factor);
    default:
      return encode<format::UE4M4>(from, count, codes<std::uint8_t>() + first, factor);
  }
}

float Elements::amax(std::int64_t first, std::int64_t count) const {
  if (dtype_ == DType::F32) return amax_of(codes<float>() + first, count);
  const std::uint16_t code = largest_code(codes<std::uint16_t>() + first, count);
  return dtype_ == DType::BF16 ? format::BF16::decode(code) : format::F16::decode(code);
}

void raise_amax(float& amax, float value) {
  const std::atomic_ref<float> shared(amax);
  float seen = shared.load(std::memory_order_relaxed);
  while (magnitude(value) > magnitude(seen) &&
         !shared.compare_exchange_weak(seen, fold_amax(seen, value), std::memory_order_relaxed)) {
  }
}

Output::Output(const Tensor& tensor, const Tensor& amax) : elements_(tensor), amax_(data_if_defined<float>(amax)) {
  if (amax_ != nullptr) *amax_ = 0;
}

void Output::write(std::int64_t first, std::int64_t count, const float* from, float factor) const {
  elements_.write(first, count, from, factor);
  if (amax_ != nullptr) raise_amax(*amax_, elements_.amax(first, count));
}

FP8TRAIN_CPU_END
