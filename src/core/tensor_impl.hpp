// The inside of a Tensor, and helpers for the library's own code.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "fp8train/tensor.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {

/// Where the gradient of a tensor collects. The tape makes them.
class GradientSlot {
 public:
  virtual ~GradientSlot() = default;

  /// Passes the gradient of `copy` on to `source`, whose slot this is. `copy` holds the source's elements from
  /// row-major index `first` on, in any dtype.
  virtual void record_copy(const Tensor& source, std::int64_t first, const Tensor& copy) = 0;
};

struct detail::TensorImpl {
  Device device;
  std::shared_ptr<std::byte> data;  ///< Points at the first element, and keeps the whole allocation alive.
  Shape shape;
  std::int64_t numel = 0;
  DType dtype = DType::F32;
  Scaling scaling = Scaling::None;
  Tensor scales;
  Tensor amax;                             ///< F32 [1], if the operation that made the tensor measured it.
  std::shared_ptr<GradientSlot> gradient;  ///< Set while the tensor awaits a gradient from the tape.
};

/// The elements of a matrix that share a scale.
struct BlockShape {
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  bool operator==(const BlockShape& other) const = default;
};

inline constexpr BlockShape kEntireTensor;

constexpr BlockShape block_of(Scaling scaling) {
  if (scaling == Scaling::Block) return {1, kFp8BlockSize};
  if (scaling == Scaling::MxBlock) return {1, kMxBlockSize};
  return scaling == Scaling::Tile ? BlockShape{kFp8BlockSize, kFp8BlockSize} : kEntireTensor;
}

/// Whether there is a scale for each block or tile.
constexpr bool has_blocks(Scaling scaling) { return block_of(scaling) != kEntireTensor; }
/// Whether the blocks lie within rows, so that the transpose needs a cast of its own.
constexpr bool has_row_blocks(Scaling scaling) { return block_of(scaling).rows == 1; }

/// The number of elements. Throws UsageError for a negative length or an overflow.
std::int64_t numel_of(const Shape& shape);

/// A tensor of any rank as a matrix: its last dimension, and the product of the others.
std::int64_t columns_of(const Tensor& tensor);
std::int64_t rows_of(const Tensor& tensor);

/// A view of `tensor` as [rows, last dimension].
Tensor as_matrix(const Tensor& tensor);
Shape with_columns(Shape shape, std::int64_t columns);

/// Uninitialised and unscaled, with the device, shape and dtype of `tensor`.
Tensor empty_like(const Tensor& tensor);

/// Transfers of all of a tensor's stored bytes, without its scales.
void upload(const Tensor& tensor, const void* host);
void download(const Tensor& tensor, void* host);
void fill_zero(const Tensor& tensor);

/// "[4, 768]".
std::string describe(const Shape& shape);
/// "bf16 [4, 768]".
std::string describe(const Tensor& tensor);

}  // namespace fp8train
