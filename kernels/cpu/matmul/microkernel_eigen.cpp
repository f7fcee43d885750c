// The caller's tasks are already spread over the threads.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include "kernels/cpu/matmul/microkernel.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using View = Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;

View view(const WordMatrix& words, std::int64_t rows, std::int64_t columns) {
  return {words.data, rows, columns, Eigen::OuterStride<>(words.stride)};
}

}  // namespace

void multiply(const PackedMatmul& matmul) {
  // Eigen sums the rows that are left over from its groups of four in another order, so none may be.
  const std::int64_t rows = round_up(matmul.rows, kLanes);
  View sums = view(matmul.sums, rows, matmul.columns);
  if (!matmul.accumulate) sums.setZero();
  sums.noalias() += view(matmul.left, rows, matmul.depth) * view(matmul.right, matmul.depth, matmul.columns);
}

FP8TRAIN_CPU_END
