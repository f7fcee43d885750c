#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "core/check.hpp"
#include "core/range_error.hpp"
#include "io/json.hpp"
#include "io/safetensors.hpp"
#include "io/safetensors_format.hpp"
#include "kernels/common/formats.hpp"

namespace fp8train {
namespace {

/// The header is padded to this, so that readers which map the file find aligned elements.
constexpr std::int64_t kAlignment = 8;

std::int64_t numel(const TensorDescription& tensor) {
  return std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies());
}

std::string make_header(const std::vector<TensorDescription>& tensors) {
  Json header = {{std::string(safetensors::kMetadataKey), {{"format", "pt"}}}};
  std::int64_t begin = 0;
  for (const TensorDescription& tensor : tensors) {
    if (header.contains(tensor.name)) fail<UsageError>("cannot save two tensors named '{}'", tensor.name);
    const std::int64_t end = begin + numel(tensor) * size_of(tensor.dtype);
    header[tensor.name] = {
        {"dtype", safetensors_dtype(tensor.dtype)}, {"shape", tensor.shape}, {"data_offsets", {begin, end}}};
    begin = end;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kAlignment), ' ');
  return text;
}

template <class Format>
std::vector<typename Format::Code> encode(std::span<const float> values, const TensorDescription& tensor,
                                          const std::filesystem::path& path) {
  std::vector<typename Format::Code> codes(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    codes[i] = Format::encode(values[i]);
    if (std::isinf(Format::decode(codes[i])) && !std::isinf(values[i]))
      fail<RangeError>("{}: '{}' holds {}, which is too large for {}; save it in a dtype with more range",
                       path.string(), tensor.name, values[i], to_string(tensor.dtype));
  }
  return codes;
}

}  // namespace

std::string_view safetensors_dtype(DType dtype) {
  for (const safetensors::FloatType& type : safetensors::kFloatTypes)
    if (type.dtype == dtype) return type.name;
  if (dtype == DType::U8) return "U8";
  fail<UsageError>("a safetensors file cannot hold {}", to_string(dtype));
}

std::string safetensors_prefix(const std::vector<TensorDescription>& tensors) {
  const std::string header = make_header(tensors);
  const safetensors::HeaderLength length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, std::vector<TensorDescription> tensors)
    : path_(path), tensors_(std::move(tensors)), file_(path) {
  for (const TensorDescription& tensor : tensors_)
    if (std::ranges::count(safetensors::kFloatTypes, tensor.dtype, &safetensors::FloatType::dtype) == 0)
      fail<UsageError>("cannot save '{}' as {}: use fp32, bf16, fp16 or e4m3", tensor.name, to_string(tensor.dtype));
  file_.write(safetensors_prefix(tensors_));
  skip_finished_tensors();
}

void SafetensorsWriter::write(std::span<const float> values) {
  while (!values.empty()) {
    if (current_ == tensors_.size()) fail<UsageError>("{}: more elements than its tensors have", path_.string());
    const TensorDescription& tensor = tensors_[current_];
    const std::span<const float> piece = values.first(std::min<std::size_t>(values.size(), numel(tensor) - written_));
    if (tensor.dtype == DType::F32) {
      file_.write(std::as_bytes(piece));
    } else if (tensor.dtype == DType::E4M3) {
      const auto codes = encode<format::E4M3>(piece, tensor, path_);
      file_.write(std::as_bytes(std::span(codes)));
    } else {
      const std::vector<std::uint16_t> codes = tensor.dtype == DType::BF16 ? encode<format::BF16>(piece, tensor, path_)
                                                                           : encode<format::F16>(piece, tensor, path_);
      file_.write(std::as_bytes(std::span(codes)));
    }
    written_ += std::ssize(piece);
    values = values.subspan(piece.size());
    skip_finished_tensors();
  }
}

void SafetensorsWriter::commit() {
  if (current_ < tensors_.size())
    fail<UsageError>("{}: '{}' has not been written whole", path_.string(), tensors_[current_].name);
  file_.commit();
}

void SafetensorsWriter::skip_finished_tensors() {
  while (current_ < tensors_.size() && written_ == numel(tensors_[current_])) {
    ++current_;
    written_ = 0;
  }
}

}  // namespace fp8train
