// A block as the Team of kernels/delta_rule.hpp. Its workspace is in global memory, and its matmuls go through tiles in
// shared memory, on the FP32 units.
#include <algorithm>

#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/delta_rule.hpp"

namespace fp8train::cuda {
namespace {

using delta_rule::Factor;
using delta_rule::Matrix;
using delta_rule::Rows;

constexpr int kWarps = kThreads / kWarpSize;
constexpr int kTileSide = 64;  ///< Of the part of a matmul's result that the block computes at once.
constexpr int kPatchSide = 4;  ///< Of a thread's.
constexpr int kTileDepth = 32;
constexpr int kPatchesAcross = kTileSide / kPatchSide;
static_assert(kPatchesAcross * kPatchesAcross == kThreads);

/// A matmul's tiles are [depth, lines]. The padding spreads a column over the banks, and keeps a patch aligned.
using Tile = float[kTileDepth][kTileSide + kPatchSide];

struct Team {
  template <class Body>
  __device__ __forceinline__ void for_each(int count, const Body& body) const {
    for (int i = thread; i < count; i += kThreads) body(i);
    __syncthreads();
  }

  template <class Body>
  __device__ __forceinline__ void for_each_element(const Matrix& shape, const Body& body) const {
    for (int i = thread / kWarpSize; i < shape.rows; i += kWarps) {
      for (int j = thread % kWarpSize; j < shape.columns; j += kWarpSize) body(i, j);
    }
    __syncthreads();
  }

  template <class Element>
  __device__ __forceinline__ void fill(const Matrix& out, const Element& element) const {
    for_each_element(out, [&](int i, int j) { out(i, j) = element(i, j); });
  }

  __device__ __forceinline__ void read(const Matrix& out, const Rows& rows) const {
    PlainFormats::dispatch(rows.dtype, [&]<class Format>(Format) {
      const auto* from = reinterpret_cast<const CodeOf<Format>*>(rows.data);
      fill(out, [&](int i, int j) { return Format::decode(from[i * rows.stride + j]); });
    });
  }

  __device__ __forceinline__ void write(const Rows& rows, const Matrix& in) const {
    PlainFormats::dispatch(rows.dtype, [&]<class Format>(Format) {
      auto* to = reinterpret_cast<CodeOf<Format>*>(rows.data);
      for_each_element(in, [&](int i, int j) { to[i * rows.stride + j] = Format::encode(in(i, j)); });
    });
  }

  /// tile[k][i] = the factor's element (first + i, first_k + k), or 0 outside it.
  __device__ __forceinline__ void load_tile(Tile& tile, const Factor& factor, int first, int first_k) const {
    const auto& [matrix, transposed] = factor;
    for (int index = thread; index < kTileSide * kTileDepth; index += kThreads) {
      // Neighbouring threads read neighbouring addresses.
      const int i = transposed ? index % kTileSide : index / kTileDepth;
      const int k = transposed ? index / kTileSide : index % kTileDepth;
      const int row = transposed ? first_k + k : first + i;
      const int column = transposed ? first + i : first_k + k;
      tile[k][i] = row < matrix.rows && column < matrix.columns ? matrix(row, column) : 0.0F;
    }
  }

  __device__ __forceinline__ void multiply_tile(const Matrix& out, const Factor& a, const Factor& b, int top, int left,
                                                bool accumulate) const {
    const int row = thread / kPatchesAcross * kPatchSide;
    const int column = thread % kPatchesAcross * kPatchSide;
    const bool has_work = top + row < out.rows && left + column < out.columns;
    Floats<kPatchSide> sums[kPatchSide] = {};
    for (int first_k = 0; first_k < a.columns(); first_k += kTileDepth) {
      load_tile(tiles[0], a, top, first_k);
      load_tile(tiles[1], {b.stored, !b.transposed}, left, first_k);
      __syncthreads();
      const int depth = has_work ? smaller(a.columns() - first_k, int{kTileDepth}) : 0;
#pragma unroll 4
      for (int k = 0; k < depth; ++k) {
        const auto of_a = decode(Pack<format::F32>::load_whole(&tiles[0][k][row]));
        const auto of_b = decode(Pack<format::F32>::load_whole(&tiles[1][k][column]));
#pragma unroll
        for (int i = 0; i < kPatchSide; ++i) {
#pragma unroll
          for (int j = 0; j < kPatchSide; ++j) sums[i][j] = fmaf(of_a[i], of_b[j], sums[i][j]);
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
      const int count = top + row + i < out.rows ? out.columns - left - column : 0;
      const int first = (top + row + i) * out.stride() + left + column;
      if (accumulate) sums[i] += decode(load<format::F32>(out.data, first, count));
      store(out.data, first, count, encode<format::F32>(sums[i]));
    }
  }

  __device__ __forceinline__ void matmul(const Matrix& out, const Factor& a, const Factor& b,
                                         bool accumulate = false) const {
    for (int top = 0; top < out.rows; top += kTileSide) {
      for (int left = 0; left < out.columns; left += kTileSide) multiply_tile(out, a, b, top, left, accumulate);
    }
    __syncthreads();
  }

  __device__ __forceinline__ void add_matmul(const Matrix& out, const Factor& a, const Factor& b) const {
    matmul(out, a, b, /*accumulate=*/true);
  }

  __device__ __forceinline__ void dot_rows(float* out, const Matrix& a, const Matrix& b) const {
    constexpr int kRowLanes = 4;
    for (int first = 0; first < a.rows; first += kThreads / kRowLanes) {
      const int i = first + thread / kRowLanes;
      float sum = 0;
      for (int j = thread % kRowLanes; i < a.rows && j < a.columns; j += kRowLanes) sum = fmaf(a(i, j), b(i, j), sum);
      sum = warp_sum<kRowLanes>(sum);
      if (i < a.rows && thread % kRowLanes == 0) out[i] = sum;
    }
    __syncthreads();
  }

  __device__ __forceinline__ void substitute(const Matrix& x, const Factor& a) const {
    for_each(x.columns, [&](int j) {
      for (int step = 1; step < x.rows; ++step) {
        const int i = a.row_solved_at(step);
        float sum = x(i, j);
        for (int earlier = 0; earlier < step; ++earlier) {
          const int k = a.row_solved_at(earlier);
          sum = fmaf(a(i, k), x(k, j), sum);
        }
        x(i, j) = sum;
      }
    });
  }

  Tile* tiles;  ///< One for each operand of a matmul.
  int thread;
};

template <class Pass>
__global__ void __launch_bounds__(kThreads, 1) run_tasks(Pass pass, float* workspace, std::int64_t workspace_size) {
  __shared__ __align__(16) Tile tiles[2];
  const Team team{tiles, static_cast<int>(threadIdx.x)};
  for (std::int64_t task = blockIdx.x; task < pass.tasks(); task += gridDim.x) {
    pass.run(team, task, {workspace + blockIdx.x * workspace_size});
  }
}

template <class Pass>
void launch_pass(const Context& context, const Pass& pass) {
  const std::int64_t blocks = std::min<std::int64_t>(pass.useful_teams(), context.multiprocessors * std::int64_t{2});
  const Tensor workspace = Tensor::empty(context.device, {blocks, pass.workspace_size()}, DType::F32);
  launch(context, {.grid = blocks, .block = kThreads}, run_tasks<Pass>, pass, workspace.data<float>(),
         pass.workspace_size());
}

}  // namespace

void run(const Context& context, const op::DeltaRule& op) {
  delta_rule::run_passes(op, [&](const auto& pass) { launch_pass(context, pass); });
}

void run(const Context& context, const op::DeltaRuleBackward& op) {
  delta_rule::run_passes(op, [&](const auto& pass) { launch_pass(context, pass); });
}

}  // namespace fp8train::cuda
