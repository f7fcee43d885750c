// Where the scale of a matrix's element lies, for host and device code.
#pragma once

#include <bit>
#include <cstdint>

#include "core/tensor_impl.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {

/// A block's sides are powers of two, so that no kernel divides. Without blocks every element has scale 0.
class ScaleGrid {
 public:
  ScaleGrid(Scaling scaling, std::int64_t columns)
      : row_bits_(bits_of(block_of(scaling).rows)),
        column_bits_(bits_of(block_of(scaling).columns)),
        across_(((columns - 1) >> column_bits_) + 1) {}
  explicit ScaleGrid(const Tensor& tensor) : ScaleGrid(tensor.scaling(), columns_of(tensor)) {}

  FP8TRAIN_INLINE std::int64_t index(std::int64_t row, std::int64_t column) const {
    return (row >> row_bits_) * across_ + (column >> column_bits_);
  }

  /// The scales in a row of blocks.
  FP8TRAIN_INLINE std::int64_t across() const { return across_; }

 private:
  static int bits_of(std::int64_t side) { return side == 0 ? 63 : std::countr_zero(static_cast<std::uint64_t>(side)); }

  int row_bits_;
  int column_bits_;
  std::int64_t across_;
};

}  // namespace fp8train
