#include "io/stored_tensor.hpp"

#include <bit>
#include <utility>
#include <vector>

#include "core/check.hpp"
#include "kernels/common/formats.hpp"

namespace fp8train {
namespace {

static_assert(std::endian::native == std::endian::little, "files are little-endian, and are read as they are");

void check_range(const StoredTensor& tensor, std::int64_t first, std::int64_t count) {
  if (first < 0 || count > tensor.numel - first)
    fail<UsageError>("cannot read {} elements from index {} of '{}', which has {}", count, first, tensor.name,
                     tensor.numel);
}

template <class Format>
void read_as(const StoredTensor& tensor, std::int64_t first, std::span<float> values) {
  std::vector<typename Format::Code> codes(values.size());
  constexpr std::int64_t kCodeBytes = sizeof(typename Format::Code);
  tensor.file->read(tensor.offset + first * kCodeBytes, std::as_writable_bytes(std::span(codes)));
  for (std::size_t i = 0; i < codes.size(); ++i) values[i] = Format::decode(codes[i]);
}

/// The row-major matrix that has the bytes of a column-major one.
StoredTensor transpose_of(StoredTensor tensor) {
  std::swap(tensor.shape[0], tensor.shape[1]);
  tensor.layout = StoredLayout::RowMajor;
  return tensor;
}

}  // namespace

std::optional<DType> float_dtype(std::string_view name) {
  for (const auto& [known, dtype] : kStoredFloatTypes)
    if (known == name) return dtype;
  return std::nullopt;
}

DType StoredTensor::dtype() const {
  if (const std::optional<DType> known = float_dtype(dtype_name)) return *known;
  fail<InputError>("{}: '{}' has the dtype {}, which is not supported; use weights in F32, BF16 or F16",
                   file->path().string(), name, dtype_name);
}

StoredTensor StoredTensor::at(std::int64_t index) const {
  if (shape.empty() || index < 0 || index >= shape[0] || layout == StoredLayout::ColumnMajor)
    fail<InputError>("{}: '{}' is no stack with a tensor at index {}", file->path().string(), name, index);
  StoredTensor one = *this;
  one.shape.erase(one.shape.begin());
  one.numel /= shape[0];
  one.offset += index * one.numel * size_of(dtype());
  return one;
}

void StoredTensor::read(std::int64_t first, std::span<float> values) const {
  check_range(*this, first, std::ssize(values));
  if (layout == StoredLayout::ColumnMajor) return transpose_of(*this).read_transposed(first, values);
  if (layout == StoredLayout::Scattered)
    fail<InputError>("{}: '{}' is a view with gaps or repeats, which is not supported; save it with .contiguous()",
                     file->path().string(), name);
  switch (dtype()) {
    case DType::BF16:
      return read_as<format::BF16>(*this, first, values);
    case DType::F16:
      return read_as<format::F16>(*this, first, values);
    case DType::E4M3:
      return read_as<format::E4M3>(*this, first, values);
    default:
      return file->read(offset + first * size_of(DType::F32), std::as_writable_bytes(values));
  }
}

void StoredTensor::read_transposed(std::int64_t first, std::span<float> values) const {
  if (shape.size() != 2) fail<UsageError>("cannot transpose '{}', which is not a matrix", name);
  if (layout == StoredLayout::ColumnMajor) return transpose_of(*this).read(first, values);
  const std::int64_t count = std::ssize(values);
  check_range(*this, first, count);
  if (count == 0) return;

  // The range covers a strip of the stored columns, the outer two perhaps in part.
  const std::int64_t rows = shape[0];
  const std::int64_t first_column = first / rows;
  const std::int64_t width = (first + count - 1) / rows + 1 - first_column;
  std::vector<float> strip(rows * width);
  for (std::int64_t row = 0; row < rows; ++row)
    read(row * shape[1] + first_column, std::span(strip).subspan(row * width, width));

  std::int64_t row = first % rows;
  std::int64_t column = 0;
  for (float& value : values) {
    value = strip[row * width + column];
    if (++row == rows) {
      row = 0;
      ++column;
    }
  }
}

void refuse_lfs_pointer(const ByteSource& file) {
  constexpr std::string_view kPointerStart = "version https://git-lfs";
  if (file.read_string(0, kPointerStart.size()) == kPointerStart)
    fail<InputError>("{}: this is a Git LFS pointer, not the weights; run 'git lfs pull' in its folder",
                     file.path().string());
}

void fail_cut_off(const ByteSource& file, std::uint64_t needed) {
  fail<InputError>("{}: the file is cut off: it has {} bytes and needs at least {}; download or copy it again",
                   file.path().string(), file.size(), needed);
}

void fail_malformed(const ByteSource& file, std::string_view problem) {
  fail<InputError>("{}: the file is damaged: {}", file.path().string(), problem);
}

}  // namespace fp8train
