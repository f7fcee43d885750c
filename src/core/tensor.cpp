#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "core/device_memory.hpp"
#include "core/tensor_impl.hpp"
#include "fp8train/device.hpp"
#include "fp8train/dtype.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {
namespace {

/// Leaves room to multiply by an element's size.
constexpr std::int64_t kMostElements = std::int64_t{1} << 59;

Shape scales_shape(Shape shape, Scaling scaling) {
  if (scaling == Scaling::PerTensor) return {1};
  if (shape.empty() || (scaling == Scaling::Tile && shape.size() != 2)) {
    fail<UsageError>("a tensor of shape {} cannot have {} scales", describe(shape),
                     scaling == Scaling::Tile ? "tile" : "block");
  }
  shape.back() = ceil_div(shape.back(), block_of(scaling).columns);
  if (scaling == Scaling::Tile) shape.front() = ceil_div(shape.front(), block_of(scaling).rows);
  return shape;
}

/// Replaces a length of -1 with the one that gives `numel` elements.
Shape infer_length(Shape shape, std::int64_t numel) {
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown == shape.end()) return shape;
  *unknown = 1;
  const std::int64_t known = numel_of(shape);
  *unknown = known == 0 ? 0 : numel / known;
  return shape;
}

/// Whether every element keeps its scale when the tensor takes the new shape.
bool keeps_scales(const Tensor& tensor, const Shape& shape) {
  if (tensor.scaling() == Scaling::Tile) return shape == tensor.shape();
  if (shape.empty()) return false;
  const std::int64_t columns = tensor.size(-1);
  const std::int64_t block = block_of(tensor.scaling()).columns;
  return shape.back() == columns || (shape.back() % block == 0 && columns % block == 0);
}

Tensor with_gradient_to(const Tensor& source, std::int64_t first, Tensor copy) {
  if (const auto& slot = source.impl().gradient) slot->record_copy(source, first, copy);
  return copy;
}

template <class T>
Tensor copy_from_host(const Device& device, Shape shape, DType dtype, std::span<const T> values) {
  if (numel_of(shape) != std::ssize(values)) {
    fail<UsageError>("from_host: {} values do not fill the shape {}", values.size(), describe(shape));
  }
  Tensor tensor = Tensor::empty(device, std::move(shape), dtype);
  upload(tensor, values.data());
  return tensor;
}

template <class Stored, class Value>
std::vector<Value> download_as(const Tensor& tensor) {
  std::vector<Stored> stored(tensor.numel());
  download(tensor, stored.data());
  if constexpr (std::is_same_v<Stored, Value>)
    return stored;
  else
    return {stored.begin(), stored.end()};
}

template <class Value>
std::vector<Value> values_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::I32) return download_as<std::int32_t, Value>(tensor);
  if (tensor.dtype() == DType::I64) return download_as<std::int64_t, Value>(tensor);
  if (tensor.dtype() == DType::U8) return download_as<std::uint8_t, Value>(tensor);
  const bool ready = tensor.dtype() == DType::F32 && tensor.scaling() == Scaling::None;
  return download_as<float, Value>(ready ? tensor : tensor.detach().to(DType::F32));
}

}  // namespace

Tensor::Tensor(detail::TensorImpl impl) : impl_(std::make_shared<detail::TensorImpl>(std::move(impl))) {}

Tensor Tensor::empty(const Device& device, Shape shape, DType dtype, Scaling scaling) {
  const std::int64_t numel = numel_of(shape);
  Tensor scales;
  if (scaling != Scaling::None) {
    if (!is_floating(dtype)) fail<UsageError>("a tensor of {} cannot have scales", to_string(dtype));
    scales = empty(device, scales_shape(shape, scaling), DType::F32);
  }
  const std::int64_t bytes = numel * size_of(dtype);
  std::shared_ptr<std::byte> data(device.memory().pool().allocate(bytes),
                                  [device, bytes](std::byte* address) { device.memory().pool().free(address, bytes); });
  return Tensor({.device = device,
                 .data = std::move(data),
                 .shape = std::move(shape),
                 .numel = numel,
                 .dtype = dtype,
                 .scaling = scaling,
                 .scales = std::move(scales)});
}

Tensor Tensor::zeros(const Device& device, Shape shape, DType dtype, Scaling scaling) {
  Tensor tensor = empty(device, std::move(shape), dtype, scaling);
  fill_zero(tensor);
  if (scaling != Scaling::None) upload(tensor.scales(), std::vector<float>(tensor.scales().numel(), 1.0F).data());
  return tensor;
}

Tensor Tensor::from_host(const Device& device, Shape shape, std::span<const float> values) {
  return copy_from_host(device, std::move(shape), DType::F32, values);
}

Tensor Tensor::from_host(const Device& device, Shape shape, std::span<const std::int32_t> values) {
  return copy_from_host(device, std::move(shape), DType::I32, values);
}

Tensor Tensor::from_host(const Device& device, Shape shape, std::span<const std::int64_t> values) {
  return copy_from_host(device, std::move(shape), DType::I64, values);
}

Tensor Tensor::borrow(const Device& device, void* data, Shape shape, DType dtype) {
  const std::int64_t numel = numel_of(shape);
  if (data == nullptr && numel > 0) fail<UsageError>("borrow: the memory for {} is null", describe(shape));
  if (reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) != 0) {
    fail<UsageError>("borrow: the memory is not aligned for {}", to_string(dtype));
  }
  return Tensor({.device = device,
                 .data = std::shared_ptr<std::byte>(std::shared_ptr<void>(), static_cast<std::byte*>(data)),
                 .shape = std::move(shape),
                 .numel = numel,
                 .dtype = dtype});
}

detail::TensorImpl& Tensor::impl() const {
  if (!impl_) fail<UsageError>("the tensor is not defined");
  return *impl_;
}

const Device& Tensor::device() const { return impl().device; }
DType Tensor::dtype() const { return impl().dtype; }
const Shape& Tensor::shape() const { return impl().shape; }
std::int64_t Tensor::numel() const { return impl().numel; }
Scaling Tensor::scaling() const { return impl().scaling; }
const Tensor& Tensor::scales() const { return impl().scales; }
void* Tensor::address() const { return impl().data.get(); }

std::int64_t Tensor::size(int dimension) const {
  const auto rank = static_cast<int>(shape().size());
  if (dimension < -rank || dimension >= rank) fail<UsageError>("{} has no dimension {}", describe(*this), dimension);
  return shape()[dimension < 0 ? dimension + rank : dimension];
}

Tensor Tensor::reshape(Shape shape) const {
  detail::TensorImpl view = impl();
  view.shape = infer_length(std::move(shape), numel());
  if (numel_of(view.shape) != numel()) {
    fail<UsageError>("reshape: {} does not fit the shape {}", describe(*this), describe(view.shape));
  }
  if (has_blocks(scaling())) {
    if (!keeps_scales(*this, view.shape)) {
      fail<UsageError>("reshape: the shape {} cuts across the scale blocks of {}", describe(view.shape),
                       describe(*this));
    }
    view.scales = scales().reshape(scales_shape(view.shape, scaling()));
  }
  return Tensor(std::move(view));
}

Tensor Tensor::slice(std::int64_t begin, std::int64_t end) const {
  const std::int64_t length = size(0);
  if (begin < 0 || begin > end || end > length) {
    fail<UsageError>("slice: [{}, {}) is outside {}", begin, end, describe(*this));
  }
  const std::int64_t stride = length == 0 ? 0 : numel() / length;
  detail::TensorImpl view = impl();
  view.data = std::shared_ptr<std::byte>(view.data, view.data.get() + begin * stride * size_of(dtype()));
  view.shape[0] = end - begin;
  view.numel = (end - begin) * stride;
  view.amax = {};
  view.gradient = nullptr;

  if (has_blocks(scaling())) {
    const std::int64_t block = shape().size() == 1 ? block_of(scaling()).columns : block_of(scaling()).rows;
    if (begin % block != 0 && begin != end) {
      fail<UsageError>("slice: starting at {} cuts across the scale blocks of {}; start at a multiple of {}", begin,
                       describe(*this), block);
    }
    view.scales = scales().slice(begin / block, begin / block + ceil_div(end - begin, block));
  }
  return with_gradient_to(*this, begin * stride, Tensor(std::move(view)));
}

Tensor Tensor::clone() const {
  Tensor copy = empty(device(), shape(), dtype(), scaling());
  device().memory().copy(copy.data(), data(), nbytes());
  if (scales().defined()) device().memory().copy(copy.scales().data(), scales().data(), scales().nbytes());
  return with_gradient_to(*this, 0, std::move(copy));
}

Tensor Tensor::to(DType dtype) const {
  if (!is_floating(this->dtype()) || !is_floating(dtype)) {
    fail<UsageError>("to: cannot convert {} to {}; both must be floating", describe(*this), to_string(dtype));
  }
  if (impl().gradient && size_of(dtype) == 1) {
    fail<UsageError>("to: {} awaits a gradient, which {} cannot pass; call detach() first", describe(*this),
                     to_string(dtype));
  }
  Tensor out = empty(device(), shape(), dtype);
  device().memory().convert(*this, out);
  return with_gradient_to(*this, 0, std::move(out));
}

Tensor Tensor::detach() const {
  detail::TensorImpl view = impl();
  view.gradient = nullptr;
  return Tensor(std::move(view));
}

double Tensor::item() const {
  if (numel() != 1) fail<UsageError>("item: {} does not have exactly one element", describe(*this));
  return values_of<double>(*this).front();
}

std::vector<float> Tensor::to_floats() const { return values_of<float>(*this); }

std::int64_t numel_of(const Shape& shape) {
  std::int64_t numel = 1;
  for (const std::int64_t length : shape) {
    if (length < 0) fail<UsageError>("the shape {} has a negative length", describe(shape));
    if (length > 0 && numel > kMostElements / length) fail<UsageError>("the shape {} is too large", describe(shape));
    numel *= length;
  }
  return numel;
}

std::int64_t columns_of(const Tensor& tensor) { return tensor.shape().empty() ? 1 : tensor.shape().back(); }

std::int64_t rows_of(const Tensor& tensor) {
  std::int64_t rows = 1;
  for (std::size_t i = 0; i + 1 < tensor.shape().size(); ++i) rows *= tensor.shape()[i];
  return rows;
}

Tensor as_matrix(const Tensor& tensor) { return tensor.reshape({rows_of(tensor), columns_of(tensor)}); }

Shape with_columns(Shape shape, std::int64_t columns) {
  shape.back() = columns;
  return shape;
}

Tensor empty_like(const Tensor& tensor) { return Tensor::empty(tensor.device(), tensor.shape(), tensor.dtype()); }

void upload(const Tensor& tensor, const void* host) {
  if (tensor.numel() > 0) tensor.device().memory().upload(tensor.data(), host, tensor.nbytes());
}

void download(const Tensor& tensor, void* host) {
  if (tensor.numel() > 0) tensor.device().memory().download(host, tensor.data(), tensor.nbytes());
}

void fill_zero(const Tensor& tensor) { tensor.device().memory().zero(tensor.data(), tensor.nbytes()); }

std::string describe(const Shape& shape) {
  std::string text;
  for (const std::int64_t length : shape) text += (text.empty() ? "" : ", ") + std::to_string(length);
  return fmt::format("[{}]", text);
}

std::string describe(const Tensor& tensor) {
  return fmt::format("{} {}", to_string(tensor.dtype()), describe(tensor.shape()));
}

Device::Device(std::shared_ptr<detail::DeviceMemory> memory) : memory_(std::move(memory)) {}

std::string Device::name() const { return memory_->name(); }

std::int64_t Device::peak_memory_bytes() const { return memory_->pool().stats().peak_bytes; }

std::string_view to_string(DType dtype) {
  static constexpr std::array kNames = {"fp32", "bf16", "fp16", "e4m3", "e5m2", "ue4m4", "int32", "int64", "uint8"};
  return kNames.at(static_cast<std::size_t>(dtype));
}

}  // namespace fp8train
