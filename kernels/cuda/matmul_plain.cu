// A tiled matmul on the FP32 units: the fall-back for cuBLASLt. Each sum runs in the order of its index.
#include <cmath>

#include "kernels/cuda/matmul_operands.cuh"

namespace fp8train::cuda {
namespace {

constexpr int kSide = 64;  ///< Of a block's tile of the result.
constexpr int kPatch = 4;  ///< Of a thread's.
constexpr int kDepth = 32;
constexpr int kPatchesPerSide = kSide / kPatch;
constexpr int kThreads = kPatchesPerSide * kPatchesPerSide;

/// One more column, so that a warp can write down a column without bank conflicts.
using Panel = float[kDepth][kSide + 1];

/// panel[k][i] = the operand's element (first + i, first_k + k), or 0 outside it.
__device__ void load_panel(const StoredMatrix& matrix, bool transposed, std::int64_t first, std::int64_t first_k,
                           Panel& panel) {
  for (int index = static_cast<int>(threadIdx.x); index < kSide * kDepth; index += kThreads) {
    // Neighbouring threads read neighbouring addresses.
    const int i = transposed ? index % kSide : index / kDepth;
    const int k = transposed ? index / kSide : index % kDepth;
    const std::int64_t row = transposed ? first_k + k : first + i;
    const std::int64_t column = transposed ? first + i : first_k + k;
    panel[k][i] = row < matrix.rows && column < matrix.columns ? matrix.at(row, column) : 0.0F;
  }
}

__global__ void __launch_bounds__(kThreads) multiply(StoredMatrix a, bool a_transposed, StoredMatrix b,
                                                     bool b_transposed, std::int64_t depth, MatmulResult result) {
  __shared__ Panel a_panel;
  __shared__ Panel b_panel;
  const std::int64_t tiles_across = ceil_div(result.columns, kSide);
  const std::int64_t top = blockIdx.x / tiles_across * kSide;
  const std::int64_t left = blockIdx.x % tiles_across * kSide;
  // A patch's rows and columns lie kPatchesPerSide apart.
  const int row = static_cast<int>(threadIdx.x) / kPatchesPerSide;
  const int column = static_cast<int>(threadIdx.x) % kPatchesPerSide;
  const bool has_work = top + row < result.rows && left + column < result.columns;

  float sums[kPatch][kPatch] = {};
  for (std::int64_t first_k = 0; first_k < depth; first_k += kDepth) {
    load_panel(a, a_transposed, top, first_k, a_panel);
    load_panel(b, b_transposed, left, first_k, b_panel);
    __syncthreads();
    for (int k = 0; has_work && k < kDepth; ++k) {
#pragma unroll
      for (int i = 0; i < kPatch; ++i) {
#pragma unroll
        for (int j = 0; j < kPatch; ++j) {
          sums[i][j] =
              fmaf(a_panel[k][row + i * kPatchesPerSide], b_panel[k][column + j * kPatchesPerSide], sums[i][j]);
        }
      }
    }
    __syncthreads();
  }

  const float scale = a.tensor_scale() * b.tensor_scale();
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      const std::int64_t r = top + row + std::int64_t{i} * kPatchesPerSide;
      const std::int64_t c = left + column + std::int64_t{j} * kPatchesPerSide;
      if (r < result.rows && c < result.columns) result.write(r, c, sums[i][j] * scale);
    }
  }
}

}  // namespace

void plain_matmul(const Context& context, const op::Matmul& op) {
  const MatmulSize size(op);
  launch(context, {.grid = ceil_div(size.rows, kSide) * ceil_div(size.columns, kSide), .block = kThreads}, multiply,
         StoredMatrix(op.a), op.a_transposed, StoredMatrix(op.b), op.b_transposed, size.depth, MatmulResult(op));
}

}  // namespace fp8train::cuda
