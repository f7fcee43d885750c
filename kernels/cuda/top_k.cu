// A warp takes a row, and passes over it once for each of the k values.
#include <limits>

#include "kernels/common/rank.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda {
namespace {

__global__ void __launch_bounds__(kThreads)
    top_k(const float* in, std::int64_t rows, std::int64_t columns, std::int64_t k, std::int32_t* indices) {
  const std::int64_t row = thread_index() / kWarpSize;
  const std::int64_t lane = threadIdx.x % kWarpSize;
  if (row >= rows) return;
  std::int64_t last_taken = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t place = 0; place < k; ++place) {
    std::int64_t best = 0;
    for (std::int64_t column = lane; column < columns; column += kWarpSize) {
      const std::int64_t rank = rank_of(in[row * columns + column], column);
      if (rank < last_taken) best = larger(best, rank);
    }
    last_taken = warp_max(best);
    if (lane == 0) indices[row * k + place] = column_of_rank(last_taken);
  }
}

}  // namespace

void run(const Context& context, const op::TopK& op) {
  launch(context, one_thread_each(rows_of(op.in) * kWarpSize), top_k, op.in.data<float>(), rows_of(op.in),
         columns_of(op.in), columns_of(op.indices), op.indices.data<std::int32_t>());
}

}  // namespace fp8train::cuda
