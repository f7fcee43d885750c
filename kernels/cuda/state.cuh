// Parameter state: whole blocks, with a scale each in the low-bit dtypes. A thread takes N elements, and 128 / N
// neighbouring lanes one block.
#pragma once

#include <cstdint>

#include "core/device_array.hpp"
#include "kernels/common/records.hpp"
#include "kernels/common/scales.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda {

/// A thread's elements of some state. A thread past the end has none, but still takes part in its warp's exchanges.
template <int N>
struct Slot {
  static constexpr int kLanes = kStateBlockSize / N;

  __device__ std::int64_t block() const { return first / kStateBlockSize; }
  __device__ std::uint32_t offset() const { return static_cast<std::uint32_t>(first) % kStateBlockSize; }
  __device__ int count() const { return present ? N : 0; }

  std::int64_t first;
  bool present;
};

/// State of any dtype among `Choices`, to be read.
template <class Choices>
class StateReader {
 public:
  explicit StateReader(const Tensor& tensor) : elements_(tensor), scales_(data_if_defined<float>(tensor.scales())) {}

  template <int N>
  __device__ __forceinline__ Floats<N> read(const Slot<N>& slot) const {
    const float scale = scales_ != nullptr && slot.present ? scales_[slot.block()] : 1.0F;
    return elements_.template read<N>(slot.first, slot.count()) * scale;
  }

 private:
  Elements<Choices> elements_;
  const float* scales_;
};

/// A slot's contents as they are stored.
template <class Format, int N>
struct Stored {
  static constexpr bool kScaled = kDTypeOf<Format> != DType::F32 && kDTypeOf<Format> != DType::BF16;

  __device__ __forceinline__ Floats<N> values() const { return kScaled ? decode(codes) * scale : decode(codes); }

  Pack<Format, N> codes;
  float scale;
};

/// Turns infinities into NaN, which no format saturates, and returns the amax of the finite values.
template <int N>
__device__ __forceinline__ Magnitude replace_infinities(Floats<N>& values) {
  Magnitude amax = values.amax();
  if (amax < kInfiniteMagnitude) return amax;
  amax = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (is_finite(values[i])) {
      amax = larger(amax, magnitude(values[i]));
    } else {
      values[i] = from_bits(kNanBits);
    }
  }
  return amax;
}

/// State of one dtype, to be read and written.
template <class Format, int N>
class State {
 public:
  explicit State(const Tensor& tensor)
      : codes_(tensor.data<CodeOf<Format>>()), scales_(data_if_defined<float>(tensor.scales())) {}

  __device__ __forceinline__ Stored<Format, N> read(const Slot<N>& slot) const {
    return {load<Format, N>(codes_, slot.first, slot.count()), kScaled && slot.present ? scales_[slot.block()] : 1.0F};
  }

  /// Chooses the block's scale, and stores encode_one(values[i], inverse scale, i). The whole warp must call it.
  template <class Encode>
  __device__ __forceinline__ Stored<Format, N> write(const Slot<N>& slot, Floats<N> values,
                                                     const Encode& encode_one) const {
    Scale scale;
    if constexpr (kScaled) {
      scale = block_scale(from_magnitude(warp_max<Slot<N>::kLanes>(replace_infinities(values))), Format::kMax);
      __syncwarp();  // The other lanes have read the old scale.
      if (slot.present && slot.offset() == 0) scales_[slot.block()] = scale.scale;
    }
    Pack<Format, N> codes{};
#pragma unroll
    for (int i = 0; i < N; ++i) codes.put(i, encode_one(values[i], scale.inverse, i));
    store(codes_, slot.first, slot.count(), codes);
    return {codes, scale.scale};
  }

 private:
  static constexpr bool kScaled = Stored<Format, N>::kScaled;

  CodeOf<Format>* codes_;
  float* scales_;
};

/// The elements of one segment that a block of threads takes.
struct Chunk {
  /// This thread's, in one of the chunk's passes.
  template <int N>
  __device__ Slot<N> slot(int pass = 0) const {
    const std::int64_t element = first + std::int64_t{pass * kThreads + static_cast<int>(threadIdx.x)} * N;
    return {element, element < end};
  }

  __device__ bool empty() const { return first >= end; }

  const Segment* segment;
  std::int64_t first;  ///< In the shard's buffers.
  std::int64_t end;
};

/// Cuts each of a shard's segments into chunks of up to `Size` elements. Only the device knows the segments, so the
/// numbering leaves one spare chunk for each, and the host needs no more than their number to size the grid.
template <int Size>
class Chunks {
 public:
  Chunks(const DeviceArray<Segment>& segments, const Tensor& state)
      : segments_(segments.data()),
        segment_count_(static_cast<int>(segments.size())),
        size_(segment_count_ == 0 ? 0 : state.numel() / Size + segment_count_) {}

  __host__ __device__ std::int64_t size() const { return size_; }
  Launch one_block_each() const { return {.grid = size_, .block = kThreads}; }

  __device__ std::int64_t first_of(int segment) const { return segments_[segment].first_block / kBlocks + segment; }
  __device__ std::int64_t count_of(int segment) const { return ceil_div(segments_[segment].blocks, kBlocks); }

  /// A spare chunk is empty.
  __device__ Chunk operator[](std::int64_t index) const {
    int low = 0;
    for (int high = segment_count_; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (first_of(middle) <= index) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const Segment& segment = segments_[low];
    const std::int64_t first = segment.first_block * kStateBlockSize + (index - first_of(low)) * Size;
    const std::int64_t end = smaller(first + Size, (segment.first_block + segment.blocks) * kStateBlockSize);
    return {&segment, first, index < first_of(low) ? first : end};
  }

 private:
  static_assert(Size % kStateBlockSize == 0);
  static constexpr int kBlocks = Size / kStateBlockSize;

  const Segment* segments_;
  int segment_count_;
  std::int64_t size_;
};

}  // namespace fp8train::cuda
