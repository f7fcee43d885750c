#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "fp8train/device.hpp"
#include "fp8train/dtype.hpp"

namespace fp8train {

namespace detail {
struct TensorImpl;
}

using Shape = std::vector<std::int64_t>;  ///< The length of each dimension, outermost first.

/// Which elements share an FP32 scale. An element's value is its stored number times its scale.
enum class Scaling : std::uint8_t {
  None,
  PerTensor,  ///< One scale, of shape [1].
  Block,      ///< One per 128 elements of the last dimension: [..., n] has scales [..., ceil(n / 128)].
  Tile,       ///< One per 128×128 elements of a matrix: [r, c] has scales [ceil(r / 128), ceil(c / 128)].
  MxBlock,    ///< As Block, but one per 32 elements, as in MXFP8.
};

/// A contiguous, row-major array of any dtype on a device. Copies and views share their elements.
class Tensor {
 public:
  /// No tensor. Every member but defined() throws UsageError.
  Tensor() = default;

  /// Uninitialised elements and scales.
  static Tensor empty(const Device& device, Shape shape, DType dtype, Scaling scaling = Scaling::None);
  /// Zeros, with scales of 1.
  static Tensor zeros(const Device& device, Shape shape, DType dtype, Scaling scaling = Scaling::None);
  /// A copy of host values, as F32, I32 or I64.
  static Tensor from_host(const Device& device, Shape shape, std::span<const float> values);
  static Tensor from_host(const Device& device, Shape shape, std::span<const std::int32_t> values);
  static Tensor from_host(const Device& device, Shape shape, std::span<const std::int64_t> values);
  /// A view of memory on the device that the caller owns, and keeps alive for as long as any view or work needs it.
  static Tensor borrow(const Device& device, void* data, Shape shape, DType dtype);

  bool defined() const { return impl_ != nullptr; }
  const Device& device() const;
  DType dtype() const;
  const Shape& shape() const;
  /// The length of a dimension; -1 is the last.
  std::int64_t size(int dimension) const;
  std::int64_t numel() const;
  /// Bytes of the elements, without the scales.
  std::int64_t nbytes() const { return numel() * size_of(dtype()); }
  Scaling scaling() const;
  /// The F32 scales; not defined() under Scaling::None.
  const Tensor& scales() const;

  /// The first element's address on the device.
  template <class T = void>
  T* data() const {
    return static_cast<T*>(address());
  }

  /// A view with another shape, of which one length may be -1.
  /// Throws UsageError if elements would come under other scales.
  Tensor reshape(Shape shape) const;
  /// A view of [begin, end) of the first dimension. Throws UsageError if it would cut across scale blocks.
  Tensor slice(std::int64_t begin, std::int64_t end) const;
  /// A copy of the elements and scales.
  Tensor clone() const;
  /// A copy of a floating tensor's values in another floating dtype, without scales, rounded to nearest even.
  /// 8-bit dtypes saturate; the others overflow to infinity.
  Tensor to(DType dtype) const;
  /// The same elements, cut off from the gradient. Gradients flow through the four above, but for to() an 8-bit dtype,
  /// which refuses a tensor that awaits one.
  Tensor detach() const;

  /// The value of the only element. Waits for the device.
  double item() const;
  /// All values, scales applied. Waits for the device.
  std::vector<float> to_floats() const;

  /// For the library's own use.
  detail::TensorImpl& impl() const;

 private:
  explicit Tensor(detail::TensorImpl impl);
  void* address() const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

}  // namespace fp8train
