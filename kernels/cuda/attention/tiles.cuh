// The building blocks of flash attention. A block of four warps owns one or two bands of 64 rows of one head, of which
// each warp has 16. It keeps their results in registers while the other side's rows stream through shared memory, the
// next tile loading during the matmuls of the current one. Heads are padded with zeros to `Width`, and so are rows past
// a sequence's end.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention/tasks.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/wgmma.cuh"

namespace fp8train::cuda::attention {

using Half = std::uint16_t;

inline constexpr int kThreads = wgmma::kThreads;
inline constexpr int kBand = wgmma::kSide;
/// Elements in 16 bytes.
inline constexpr int kPiece = 8;

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int first_warp_row() { return static_cast<int>(threadIdx.x / kWarpSize) * 16; }

/// A thread holds sums of two rows in each band. This is where its row `i` lies among the block's.
__device__ __forceinline__ int own_row(int i) { return i / 2 * kBand + first_warp_row() + lane() / 4 + i % 2 * 8; }

/// Rows in shared memory, in slabs of 64 columns. Each slab is swizzled as wgmma requires, which also puts the eight
/// rows of an ldmatrix in different banks.
template <int Height, int Width>
class Tile {
 public:
  /// The piece at `row` and `column`, plus a lane's own offsets. `row` is a multiple of 8, and the two columns have no
  /// bit in common. With the lane's part apart from the constant one, a loop keeps only four addresses in registers.
  __device__ __forceinline__ const Half* at(int row, int column, int lane_row = 0, int lane_column = 0) const {
    return codes_ + index(row, column, lane_row, lane_column);
  }
  __device__ __forceinline__ Half* at(int row, int column, int lane_row = 0, int lane_column = 0) {
    return codes_ + index(row, column, lane_row, lane_column);
  }

  /// By the whole block.
  __device__ __forceinline__ void start_load(Rows<const Half> rows, int first_row, int length, int head_size) {
    constexpr int kRowsPerPass = kThreads * kPiece / kSlab;
    const int row = static_cast<int>(threadIdx.x) / (kSlab / kPiece);
    const int column = static_cast<int>(threadIdx.x) % (kSlab / kPiece) * kPiece;
    const Half* from = rows[first_row + row] + column;
    const auto copy = [&](auto is_present) {
#pragma unroll
      for (int down = 0; down < Height; down += kRowsPerPass, from += kRowsPerPass * rows.stride) {
#pragma unroll
        for (int across = 0; across < Width; across += kSlab) {
          ptx::start_copy(at(down, across, row, column), from + across, is_present(down, across));
        }
      }
    };
    if (first_row + Height <= length && head_size == Width) {
      copy([](int, int) { return true; });
    } else {
      copy([&](int down, int across) { return first_row + row + down < length && column + across < head_size; });
    }
  }

 private:
  static constexpr int kSlab = wgmma::kSide;

  __device__ __forceinline__ static int index(int row, int column, int lane_row, int lane_column) {
    const int own = lane_row * kSlab + (lane_column ^ (lane_row % 8 * kPiece));
    return (own ^ (column % kSlab)) + (column / kSlab * Height + row) * kSlab;
  }

  Half codes_[Height * Width];
};

/// A warp's 16 rows of FP32 sums in each band.
template <int Bands, int Columns>
struct Strip {
  ptx::Sums part[Bands][Columns / 8];

  /// Calls body(value, row, column) for this thread's elements. `row` is as for own_row().
  template <class Body>
  __device__ __forceinline__ void for_each(Body body) {
    for_each_with(*this, [&](float& value, float&, int row, int column) { body(value, row, column); });
  }

  /// The same with the matching elements of two strips.
  template <class Body>
  __device__ __forceinline__ void for_each_with(Strip& other, Body body) {
#pragma unroll
    for (int band = 0; band < Bands; ++band) {
#pragma unroll
      for (int i = 0; i < Columns / 8; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          body(part[band][i].value[j], other.part[band][i].value[j], 2 * band + j / 2, 8 * i + lane() % 4 * 2 + j % 2);
        }
      }
    }
  }
};

/// A strip rounded to 16 bits. Two neighbouring parts are laid out like a left operand, so they stay in registers.
template <class Format, int Bands, int Columns>
struct Weights {
  __device__ __forceinline__ explicit Weights(const Strip<Bands, Columns>& strip) {
#pragma unroll
    for (int band = 0; band < Bands; ++band) {
#pragma unroll
      for (int i = 0; i < Columns / 4; ++i) {
        const float* pair = &strip.part[band][i / 2].value[i % 2 * 2];
        part[band][i / 4].part[i % 4] = ptx::pack<Format>(pair[0], pair[1]);
      }
    }
  }

  ptx::Matrices part[Bands][Columns / 16];
};

// Two ways to multiply, with the same functions. A result may be read after finish().
//
//     start_dot_products(out, own, other, first)      out = own · other[first...]ᵀ
//     start_weighted_rows(out, weights, other, first)  out += weights · other[first...]

/// With mma.sync, on any GPU.
template <class Format>
struct WarpMatmuls {
  static constexpr bool kByWarpgroup = false;

  template <int Bands, int Columns, int Height, int Width>
  __device__ __forceinline__ static void start_dot_products(Strip<Bands, Columns>& out,
                                                            const Tile<Bands * kBand, Width>& own,
                                                            const Tile<Height, Width>& other, int first) {
    out = {};
#pragma unroll
    for (int k = 0; k < Width; k += 16) {
      ptx::Matrices a[Bands];
#pragma unroll
      for (int band = 0; band < Bands; ++band) {
        a[band] = ptx::load_matrices(own.at(band * kBand, k, first_warp_row() + lane() % 16, lane() / 16 * kPiece));
      }
#pragma unroll
      for (int row = 0; row < Columns; row += 16) {
        // In this order each mma's two registers of `b` are neighbours, as the hardware needs them.
        const ptx::Matrices b =
            ptx::load_matrices(other.at(first + row, k, lane() / 16 * 8 + lane() % 8, lane() / 8 % 2 * kPiece));
#pragma unroll
        for (int band = 0; band < Bands; ++band) multiply_add(&out.part[band][row / 8], a[band], b);
      }
    }
  }

  template <int Bands, int Columns, int Height, int Width>
  __device__ __forceinline__ static void start_weighted_rows(Strip<Bands, Width>& out,
                                                             Weights<Format, Bands, Columns>& weights,
                                                             const Tile<Height, Width>& other, int first) {
#pragma unroll
    for (int row = 0; row < Columns; row += 16) {
#pragma unroll
      for (int column = 0; column < Width; column += 16) {
        const ptx::Matrices b =
            ptx::load_matrices_transposed(other.at(first + row, column, lane() % 16, lane() / 16 * kPiece));
#pragma unroll
        for (int band = 0; band < Bands; ++band) {
          multiply_add(&out.part[band][column / 8], weights.part[band][row / 16], b);
        }
      }
    }
  }

  template <class... Strips>
  __device__ __forceinline__ static void finish(Strips&... /*results*/) {}

 private:
  __device__ __forceinline__ static void multiply_add(ptx::Sums* two, const ptx::Matrices& a, const ptx::Matrices& b) {
    ptx::multiply_add<Format>(two[0], a, b.part[0], b.part[1]);
    ptx::multiply_add<Format>(two[1], a, b.part[2], b.part[3]);
  }
};

/// With wgmma, which takes tiles of 64 rows at once.
template <class Format>
struct WarpgroupMatmuls {
  static constexpr bool kByWarpgroup = true;

  template <int Bands, int Width>
  __device__ __forceinline__ static void start_dot_products(Strip<Bands, kBand>& out,
                                                            const Tile<Bands * kBand, Width>& own,
                                                            const Tile<kBand, Width>& other, int /*first*/) {
    wgmma::begin();
#pragma unroll
    for (int band = 0; band < Bands; ++band) {
      wgmma::start_matmul<Format, false>(out.part[band], own.at(band * kBand, 0), other.at(0, 0));
#pragma unroll
      for (int k = 16; k < Width; k += 16) {
        wgmma::start_matmul<Format, true>(out.part[band], own.at(band * kBand, k), other.at(0, k));
      }
    }
    wgmma::commit();
  }

  template <int Bands, int Width>
  __device__ __forceinline__ static void start_weighted_rows(Strip<Bands, Width>& out,
                                                             Weights<Format, Bands, kBand>& weights,
                                                             const Tile<kBand, Width>& other, int /*first*/) {
    pin(out.part);
    pin(weights.part);
    wgmma::begin();
#pragma unroll
    for (int row = 0; row < kBand; row += 16) {
#pragma unroll
      for (int band = 0; band < Bands; ++band) {
#pragma unroll
        for (int column = 0; column < Width; column += kBand) {
          wgmma::start_matmul<Format>(&out.part[band][column / 8], weights.part[band][row / 16], other.at(row, column));
        }
      }
    }
    wgmma::commit();
  }

  template <class... Strips>
  __device__ __forceinline__ static void finish(Strips&... results) {
    wgmma::wait();
    (pin(results.part), ...);
  }

 private:
  template <class Part, int Bands, int Count>
  __device__ __forceinline__ static void pin(Part (&parts)[Bands][Count]) {
#pragma unroll
    for (int i = 0; i < Bands * Count; ++i) wgmma::pin(parts[i / Count][i % Count]);
  }
};

/// Calls body(matmuls) with the faster way that this GPU has for streamed tiles of `Height` rows.
template <class Format, int Height, class Body>
__device__ __forceinline__ void with_matmuls(const Body& body) {
  if constexpr (Height == kBand) {
    if (wgmma::is_available()) return body(WarpgroupMatmuls<Format>());
  }
  body(WarpMatmuls<Format>());
}

/// Rounds a strip and writes it in 16-byte pieces, by way of the warp's own rows of `staging`, which it overwrites.
/// Returns the largest magnitude that this thread wrote.
template <class Format, int Bands, int Width>
__device__ __forceinline__ Magnitude store(const Strip<Bands, Width>& strip, Tile<Bands * kBand, Width>& staging,
                                           Rows<Half> rows, const Task& task, int head_size) {
  __syncthreads();
  float largest = 0;
#pragma unroll
  for (int row = 0; row < 2 * Bands; ++row) {
    float of_row = 0;
#pragma unroll
    for (int i = 0; i < Width / 8; ++i) {
      const float* pair = &strip.part[row / 2][i].value[row % 2 * 2];
      *reinterpret_cast<std::uint32_t*>(staging.at(row / 2 * kBand + row % 2 * 8, 8 * i, own_row(0)) + lane() % 4 * 2) =
          ptx::pack<Format>(pair[0], pair[1]);
      of_row = ptx::max_magnitude(ptx::max_magnitude(of_row, pair[0]), pair[1]);
    }
    if (task.first_row + own_row(row) < task.length) largest = ptx::max_magnitude(largest, of_row);
  }
  __syncwarp();

  constexpr int kPieces = Width / kPiece;
  const int column = lane() % kPieces * kPiece;
#pragma unroll 4
  for (int i = lane() / kPieces; i < 16 * Bands; i += kWarpSize / kPieces) {
    const int row = i / 16 * kBand + first_warp_row() + i % 16;
    if (task.first_row + row >= task.length || column >= head_size) continue;
    *reinterpret_cast<uint4*>(rows[task.first_row + row] + column) =
        *reinterpret_cast<const uint4*>(staging.at(0, column, row));
  }
  return magnitude(format::round_to<Format>(largest));
}

/// Runs consume(i, buffer, load_next) for i in [begin, end). That calls load_next() once, best while matmuls run, for
/// start_load(i + 1, the other buffer). One barrier a tile does for both hazards: past it, tile i has landed, and every
/// warp has left the buffer that is loaded next.
template <class Matmuls, class StartLoad, class Consume>
__device__ __forceinline__ void stream_tiles(int begin, int end, StartLoad start_load, Consume consume) {
  start_load(begin, begin & 1);
  for (int i = begin; i < end; ++i) {
    ptx::wait_for_copies();
    if (Matmuls::kByWarpgroup) wgmma::publish_shared();
    __syncthreads();
    consume(i, i & 1, [&] {
      if (i + 1 < end) start_load(i + 1, (i + 1) & 1);
    });
  }
}

/// The keys and values that a task's queries see, `Height` at a time.
template <int Height, int Width>
struct KeyStream {
  Tile<Height, Width> keys[2];
  Tile<Height, Width> values[2];

  /// Calls consume(first key, keys, values, load_next), as stream_tiles() does.
  template <class Matmuls, class Consume>
  __device__ __forceinline__ void run(const Problem& problem, const Task& task, int queries, const Half* qkv,
                                      Consume consume) {
    const int last_key = problem.last_key(smaller(task.first_row + queries, task.length) - 1, task.length);
    stream_tiles<Matmuls>(
        problem.first_key(task.first_row) / Height, last_key / Height + 1,
        [&](int i, int buffer) {
          keys[buffer].start_load(problem.keys(qkv, task.start, task.group), i * Height, task.length,
                                  problem.head_size);
          values[buffer].start_load(problem.values(qkv, task.start, task.group), i * Height, task.length,
                                    problem.head_size);
        },
        [&](int i, int buffer, auto load_next) { consume(i * Height, keys[buffer], values[buffer], load_next); });
  }
};

/// Calls body(width) with the constant that heads are padded to.
template <class Body>
void with_width(int head_size, const Body& body) {
  if (head_size <= 64) return body(std::integral_constant<int, 64>());
  if (head_size <= 128) return body(std::integral_constant<int, 128>());
  body(std::integral_constant<int, kLargestFlashHead>());
}

}  // namespace fp8train::cuda::attention
