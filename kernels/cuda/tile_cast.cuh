// The FP8 cast of a 128 × 128 tile and of its transpose. Each thread of a block holds an 8 × 8 patch in registers, and
// transposes the patch's codes there. A warp covers 32 rows of 64 columns, so every access fills whole 32-byte sectors.
#pragma once

#include <algorithm>
#include <type_traits>

#include "kernels/common/scales.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/operations.hpp"

namespace fp8train::cuda::tile_cast {

inline constexpr int kSide = kFp8BlockSize;
inline constexpr int kPatch = 8;
inline constexpr int kLanesAcross = 8;
/// The kernels' `Block` is the number of elements that share a scale, or this.
inline constexpr int kPerTensor = 0;

template <class Format>
struct Patch {
  Pack<Format, kPatch> row[kPatch];
};

/// Of either FP8 format.
using Codes = Patch<format::E4M3>;

/// Where this thread's patch starts in the tile.
__device__ __forceinline__ int patch_row() {
  return static_cast<int>(threadIdx.x / 64 * 4 + threadIdx.x % kWarpSize / kLanesAcross) * kPatch;
}
__device__ __forceinline__ int patch_column() {
  return static_cast<int>(threadIdx.x / kWarpSize % 2 * kLanesAcross + threadIdx.x % kLanesAcross) * kPatch;
}

/// A matrix in global memory, which reads as zeros beyond its edges. An absent one has no rows.
template <class Format>
struct Matrix {
  explicit Matrix(const Tensor& tensor) {
    if (!tensor.defined()) return;
    data = static_cast<CodeOf<Format>*>(tensor.data());
    columns = stride = columns_of(tensor);
    rows = rows_of(tensor);
  }

  /// Whether each row of a patch is one access, as the `Aligned` kernels require.
  bool is_aligned() const {
    return columns % kPatch == 0 &&
           reinterpret_cast<std::uintptr_t>(data) % sizeof(typename Pack<Format, kPatch>::Unit) == 0;
  }

  template <bool Aligned>
  __device__ __forceinline__ Patch<Format> read(std::int64_t top, std::int64_t left) const {
    Patch<Format> patch{};
    for_each_row(top, left, [&](int i, std::int64_t first, int count) {
      patch.row[i] =
          Aligned ? Pack<Format, kPatch>::load_whole(data + first) : load<Format, kPatch>(data, first, count);
    });
    return patch;
  }

  template <bool Aligned>
  __device__ __forceinline__ void write(std::int64_t top, std::int64_t left, const Patch<Format>& patch) const {
    for_each_row(top, left, [&](int i, std::int64_t first, int count) {
      Aligned ? patch.row[i].store_whole(data + first) : store(data, first, count, patch.row[i]);
    });
  }

  CodeOf<Format>* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t stride = 0;

 private:
  template <class Body>
  __device__ __forceinline__ void for_each_row(std::int64_t top, std::int64_t left, const Body& body) const {
    const int count = count_within<kPatch>(columns - left);
    const int height = count > 0 ? count_within<kPatch>(rows - top) : 0;
    std::int64_t first = top * stride + left;
#pragma unroll
    for (int i = 0; i < kPatch; ++i, first += stride) {
      if (i < height) body(i, first, count);
    }
  }
};

__device__ __forceinline__ Codes transpose(const Codes& in) {
  Codes out;
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const int down = quarter / 2;
    const int across = quarter % 2;
    const auto word = [&](int row) { return in.row[4 * down + row].word[across]; };
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const unsigned interleave = pair == 0 ? 0x5140 : 0x7362;
      const std::uint32_t upper = __byte_perm(word(0), word(1), interleave);
      const std::uint32_t lower = __byte_perm(word(2), word(3), interleave);
      out.row[4 * across + 2 * pair].word[down] = __byte_perm(upper, lower, 0x5410);
      out.row[4 * across + 2 * pair + 1].word[down] = __byte_perm(upper, lower, 0x7632);
    }
  }
  return out;
}

/// One thread's part of the CastStats.
struct Tally {
  Magnitude amax;
  int saturated;
  int underflowed;
};

/// The outputs of a Quantize of a matrix of `rows` by `columns`.
class Cast {
 public:
  Cast(const op::Quantize& op, std::int64_t rows, std::int64_t columns)
      : out_(op.out),
        transposed_(op.transposed),
        out_scales_(op.out.defined() ? op.out.scales().data<float>() : nullptr),
        transposed_scales_(op.transposed.defined() ? op.transposed.scales().data<float>() : nullptr),
        stats_(op.stats.defined() ? op.stats.data() : nullptr),
        elements_(rows * columns),
        tiles_down_(tiles_along(std::max(rows, transposed_.columns))) {
    const Tensor& either = op.out.defined() ? op.out : op.transposed;
    dtype_ = either.dtype();
    scaling_ = either.scaling();
    amax_ = is_per_tensor() ? op.amax.data<float>() : nullptr;
    Fp8Formats::dispatch(dtype_, [&]<class Format>(Format) { format_max_ = Format::kMax; });
  }

  /// Even an empty tensor has a tile, which writes its one scale.
  static unsigned tiles_along(std::int64_t length) {
    return static_cast<unsigned>(std::max<std::int64_t>(ceil_div(length, kSide), 1));
  }

  /// With the transposed copy's padding.
  std::int64_t tiles_down() const { return tiles_down_; }
  bool is_per_tensor() const { return scaling_ == Scaling::PerTensor; }
  /// Returns instance(Block), where the argument is a std::integral_constant.
  template <class Instance>
  auto choose_kernel(const Instance& instance) const {
    if (is_per_tensor()) return instance(std::integral_constant<int, kPerTensor>());
    if (scaling_ == Scaling::MxBlock) return instance(std::integral_constant<int, kMxBlockSize>());
    return instance(std::integral_constant<int, kFp8BlockSize>());
  }
  /// Whether the `Aligned` kernels can write it. With block scales they know only E4M3, the format of training.
  bool suits_aligned_kernels() const {
    return out_.is_aligned() && transposed_.is_aligned() && (is_per_tensor() || dtype_ == DType::E4M3);
  }

  /// By the whole block. This thread's patch starts at (top, left).
  template <int Block, bool Aligned, class Format>
  __device__ __forceinline__ void write(const Patch<Format>& patch, std::int64_t top, std::int64_t left,
                                        Tally& tally) const {
    if constexpr (Block == kPerTensor) {
      write_with_tensor_scale<Aligned>(patch, top, left, tally);
    } else {
      write_with_block_scales<Block, Aligned>(patch, top, left, tally);
    }
  }

  /// Once in each block. Atomics on one address queue up, so the warps first combine theirs.
  __device__ __forceinline__ void count(const Tally& own) const {
    if (stats_ == nullptr) return;
    __shared__ Tally of_warps[kThreads / kWarpSize];
    const Tally of_warp = across_lanes(own);
    if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = of_warp;
    __syncthreads();
    if (threadIdx.x >= kWarpSize) return;
    const Tally all = across_lanes(threadIdx.x < kThreads / kWarpSize ? of_warps[threadIdx.x] : Tally{});
    if (threadIdx.x != 0) return;
    atomicMax(reinterpret_cast<Magnitude*>(&stats_->amax), all.amax);
    if (all.saturated > 0) atomicAdd(reinterpret_cast<unsigned long long*>(&stats_->saturated), all.saturated);
    if (all.underflowed > 0) atomicAdd(reinterpret_cast<unsigned long long*>(&stats_->underflowed), all.underflowed);
    if (blockIdx.x == 0) stats_->elements += elements_;
  }

 private:
  __device__ __forceinline__ static Tally across_lanes(const Tally& own) {
    return {warp_max(own.amax), __reduce_add_sync(kFullWarp, own.saturated),
            __reduce_add_sync(kFullWarp, own.underflowed)};
  }

  __device__ __forceinline__ Pack<format::E4M3, kPatch> to_fp8(const Floats<kPatch>& scaled) const {
    Pack<format::E4M3, kPatch> codes;
    Fp8Formats::dispatch(dtype_, [&]<class Format>(Format) {
      const auto pack = encode<Format>(scaled);
      codes = {{pack.word[0], pack.word[1]}};
    });
    return codes;
  }

  template <class Format>
  __device__ __forceinline__ static int count_nonzero(const Patch<Format>& patch) {
    int count = 0;
#pragma unroll
    for (int i = 0; i < kPatch; ++i) count += patch.row[i].count_nonzero();
    return count;
  }

  /// Both outputs have the same codes.
  template <bool Aligned, class Format>
  __device__ __forceinline__ void write_with_tensor_scale(const Patch<Format>& patch, std::int64_t top,
                                                          std::int64_t left, Tally& tally) const {
    const float limit = *amax_;
    const Scale scale = tensor_scale(limit, format_max_);
    if (thread_index() == 0 && out_scales_ != nullptr) *out_scales_ = scale.scale;
    if (thread_index() == 0 && transposed_scales_ != nullptr) *transposed_scales_ = scale.scale;

    Codes codes;
    float saturated = 0;  // A float counts in two instructions, and an integer in three.
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const Floats<kPatch> values = decode(patch.row[i]);
      codes.row[i] = to_fp8(values * scale.inverse);
      const Magnitude largest = values.amax();
      tally.amax = larger(tally.amax, largest);
      if (largest <= magnitude(limit)) continue;
#pragma unroll
      for (int j = 0; j < kPatch; ++j) saturated += fabsf(values[j]) > limit ? 1.0F : 0.0F;
    }
    tally.saturated += static_cast<int>(saturated);
    out_.write<Aligned>(top, left, codes);
    transposed_.write<Aligned>(left, top, transpose(codes));
    tally.underflowed += count_nonzero(patch) - count_nonzero(codes);
  }

  /// Which of a line's blocks holds this place in the tile.
  template <int Block>
  __device__ __forceinline__ static int block_at(int place) {
    return Block == kSide ? 0 : place / Block;
  }

  /// Each row of the tile has its scales in `out`, and each column in `transposed`.
  template <int Block, bool Aligned, class Format>
  __device__ __forceinline__ void write_with_block_scales(const Patch<Format>& patch, std::int64_t top,
                                                          std::int64_t left, Tally& tally) const {
    constexpr int kBlocks = kSide / Block;
    __shared__ Magnitude amaxes[kBlocks][2 * kSide];  // Of the rows and then of the columns, a line for each thread.
    __shared__ float inverses[kBlocks][2 * kSide];
    static_assert(kThreads == 2 * kSide);
    tally.underflowed += count_nonzero(patch);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) amaxes[block][threadIdx.x] = 0;
    __syncthreads();
    const int across = block_at<Block>(patch_column());
    const int down = block_at<Block>(patch_row());
    raise_amaxes<Block>(patch, &amaxes[across][patch_row()], &amaxes[down][kSide + patch_column()]);
    __syncthreads();
    const std::int64_t tile_top = top - patch_row();
    const std::int64_t tile_left = left - patch_column();
#pragma unroll
    for (int block = 0, first = 0; block < kBlocks; ++block, first += Block) {
      const Magnitude amax = amaxes[block][threadIdx.x];
      tally.amax = larger(tally.amax, amax);
      const Scale scale = block_scale(from_magnitude(amax), format_max_);
      inverses[block][threadIdx.x] = scale.inverse;
      if (threadIdx.x < kSide) {
        store_scale<Block>(out_, out_scales_, tile_top + threadIdx.x, tile_left + first, scale.scale);
      } else {
        store_scale<Block>(transposed_, transposed_scales_, tile_left + threadIdx.x - kSide, tile_top + first,
                           scale.scale);
      }
    }
    __syncthreads();

    const auto to_block = [&](const Floats<kPatch>& scaled) {
      return Aligned ? encode<format::E4M3>(scaled) : to_fp8(scaled);
    };
    Codes codes{};
    if (transposed_scales_ != nullptr) {
#pragma unroll
      for (int i = 0; i < kPatch; ++i) {
        Floats<kPatch> values = decode(patch.row[i]);
#pragma unroll
        for (int j = 0; j < kPatch; ++j) values[j] *= inverses[down][kSide + patch_column() + j];
        codes.row[i] = to_block(values);
      }
      transposed_.write<Aligned>(left, top, transpose(codes));
    }
    if (out_scales_ != nullptr) {
#pragma unroll
      for (int i = 0; i < kPatch; ++i)
        codes.row[i] = to_block(decode(patch.row[i]) * inverses[across][patch_row() + i]);
      out_.write<Aligned>(top, left, codes);
    }
    tally.underflowed -= count_nonzero(codes);
  }

  /// Of the blocks that the patch's rows and columns lie in.
  template <int Block, class Format>
  __device__ __forceinline__ static void raise_amaxes(const Patch<Format>& patch, Magnitude* rows, Magnitude* columns) {
    constexpr int kLanes = Block / kPatch < kLanesAcross ? Block / kPatch : kLanesAcross;
    Floats<kPatch> of_columns{};
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const Floats<kPatch> values = decode(patch.row[i]);
#pragma unroll
      for (int j = 0; j < kPatch; ++j) of_columns[j] = ptx::max_magnitude(of_columns[j], values[j]);
      const Magnitude of_row = warp_max<kLanes>(values.amax());
      if (threadIdx.x % kLanes == 0) atomicMax(&rows[i], of_row);
    }
#pragma unroll
    for (int j = 0; j < kPatch; ++j) atomicMax(&columns[j], magnitude(of_columns[j]));
  }

  template <int Block>
  __device__ __forceinline__ static void store_scale(const Matrix<format::E4M3>& codes, float* scales, std::int64_t row,
                                                     std::int64_t column, float scale) {
    if (row < codes.rows && column < codes.columns)
      scales[row * ceil_div(codes.columns, Block) + column / Block] = scale;
  }

  Matrix<format::E4M3> out_;
  Matrix<format::E4M3> transposed_;
  float* out_scales_;
  float* transposed_scales_;
  const float* amax_ = nullptr;  ///< Only with one scale for the tensor.
  CastStats* stats_;
  std::int64_t elements_;
  std::int64_t tiles_down_;
  DType dtype_ = DType::E4M3;
  Scaling scaling_ = Scaling::PerTensor;
  float format_max_ = 1;
};

}  // namespace fp8train::cuda::tile_cast
