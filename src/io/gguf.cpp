#include "io/gguf.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "kernels/common/formats.hpp"

namespace fp8train::gguf {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint32_t kVersion = 3;
constexpr std::int64_t kAlignment = 32;
constexpr float kLargestQ8Code = 127;

enum class ValueType : std::uint8_t { U32 = 4, I32 = 5, F32 = 6, Bool = 7, String = 8, Array = 9 };

template <class T>
constexpr ValueType value_type_of() {
  if (std::is_same_v<T, std::uint32_t>) return ValueType::U32;
  if (std::is_same_v<T, std::int32_t>) return ValueType::I32;
  if (std::is_same_v<T, float>) return ValueType::F32;
  if (std::is_same_v<T, bool>) return ValueType::Bool;
  return std::is_same_v<T, std::string> ? ValueType::String : ValueType::Array;
}

template <class T>
void append(std::string& bytes, const T& value) {
  if constexpr (std::is_enum_v<T>) {
    append(bytes, static_cast<std::uint32_t>(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    append<std::uint64_t>(bytes, value.size());
    bytes += value;
  } else {
    using Element = typename T::value_type;
    append(bytes, value_type_of<Element>());
    append<std::uint64_t>(bytes, value.size());
    for (const Element& element : value) append(bytes, element);
  }
}

std::int64_t padding_after(std::int64_t bytes) { return (kAlignment - bytes % kAlignment) % kAlignment; }

std::int64_t stored_bytes(const TensorInfo& tensor) {
  const std::int64_t count = numel_of(tensor.shape);
  if (tensor.type != TensorType::Q8) return count * (tensor.type == TensorType::F32 ? 4 : 2);
  if (tensor.shape.back() % kQ8Block != 0) fail<UsageError>("the rows of '{}' are not whole blocks", tensor.name);
  return count / kQ8Block * (2 + kQ8Block);
}

std::string header_of(const Metadata& metadata, const std::vector<TensorInfo>& tensors) {
  std::string bytes = "GGUF";
  append(bytes, kVersion);
  append<std::uint64_t>(bytes, tensors.size());
  append<std::uint64_t>(bytes, metadata.size());
  const auto append_typed = [&]<class T>(const T& value) {
    append(bytes, value_type_of<T>());
    append(bytes, value);
  };
  for (const auto& [key, value] : metadata) {
    append(bytes, key);
    std::visit(append_typed, value);
  }
  std::int64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    append(bytes, tensor.name);
    append(bytes, static_cast<std::uint32_t>(tensor.shape.size()));
    for (const std::int64_t side : Shape(tensor.shape.rbegin(), tensor.shape.rend())) append(bytes, side);
    append(bytes, tensor.type);
    append(bytes, offset);
    offset += stored_bytes(tensor);
    offset += padding_after(offset);
  }
  return bytes.append(padding_after(std::ssize(bytes)), '\0');
}

// These return whether all values were within range.

template <class Format>
bool append_halves(std::string& bytes, std::span<const float> values) {
  bool fits = true;
  for (const float value : values) {
    const typename Format::Code code = Format::encode(value);
    fits = fits && std::isfinite(Format::decode(code));
    append(bytes, code);
  }
  return fits;
}

bool append_q8_blocks(std::string& bytes, std::span<const float> values) {
  for (; !values.empty(); values = values.subspan(kQ8Block)) {
    const std::span<const float> block = values.first(kQ8Block);
    float amax = 0;
    for (const float value : block) amax = std::max(amax, std::abs(value));
    // Dividing by the scale as it is stored keeps its rounding out of the values.
    const float scale = format::round_to<format::F16>(amax / kLargestQ8Code);
    if (!append_halves<format::F16>(bytes, {&scale, 1})) return false;
    for (const float value : block) {
      const float code = scale == 0 ? 0 : std::clamp(std::rint(value / scale), -kLargestQ8Code, kLargestQ8Code);
      bytes.push_back(static_cast<char>(static_cast<std::int8_t>(code)));
    }
  }
  return true;
}

bool append_elements(std::string& bytes, std::span<const float> values, TensorType type) {
  if (type == TensorType::Q8) return append_q8_blocks(bytes, values);
  if (type == TensorType::F16) return append_halves<format::F16>(bytes, values);
  if (type == TensorType::BF16) return append_halves<format::BF16>(bytes, values);
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  return true;
}

}  // namespace

Writer::Writer(const std::filesystem::path& path, const Metadata& metadata, std::vector<TensorInfo> tensors)
    : path_(path), file_(path), tensors_(std::move(tensors)) {
  file_.write(header_of(metadata, tensors_));
}

void Writer::write(std::span<const float> rows) {
  if (current_ == tensors_.size()) fail<UsageError>("{}: more elements than its tensors have", path_.string());
  const TensorInfo& tensor = tensors_[current_];
  written_ += std::ssize(rows);
  if (written_ % tensor.shape.back() != 0 || written_ > numel_of(tensor.shape))
    fail<UsageError>("{}: {} elements are not whole rows of '{}'", path_.string(), written_, tensor.name);

  std::string bytes;
  if (!append_elements(bytes, rows, tensor.type))
    fail<RangeError>("{}: '{}' holds a value that is too large for this dtype; use one with more range", path_.string(),
                     tensor.name);
  if (written_ == numel_of(tensor.shape)) {
    bytes.append(padding_after(stored_bytes(tensor)), '\0');
    written_ = 0;
    ++current_;
  }
  file_.write(bytes);
}

void Writer::commit() {
  if (current_ < tensors_.size()) fail<UsageError>("{}: '{}' is incomplete", path_.string(), tensors_[current_].name);
  file_.commit();
}

}  // namespace fp8train::gguf
