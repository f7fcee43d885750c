// What every header in this folder needs to serve both the host compiler and nvcc.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FP8TRAIN_INLINE __host__ __device__ __forceinline__
#define FP8TRAIN_DEVICE __device__ __forceinline__
#else
#define FP8TRAIN_INLINE [[gnu::always_inline]] inline
#define FP8TRAIN_DEVICE inline
#endif

namespace fp8train {

/// Elements of an FP8 matmul operand that share a scale under Scaling::Block, and a tile's side under Scaling::Tile.
inline constexpr std::int64_t kFp8BlockSize = 128;
/// The same under Scaling::MxBlock.
inline constexpr std::int64_t kMxBlockSize = 32;

/// Elements of master weights, gradients or moments that share a scale and a random key.
inline constexpr std::int64_t kStateBlockSize = 128;
static_assert(kStateBlockSize == kFp8BlockSize, "scaled state is stored as a tensor with Scaling::Block");

/// Parameters start, and shards are cut, at multiples of this many elements.
inline constexpr std::int64_t kShardGranule = 128;
static_assert(kShardGranule == kStateBlockSize, "a shard's granules are counted as the blocks of its state");

FP8TRAIN_INLINE constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

FP8TRAIN_INLINE constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace fp8train
