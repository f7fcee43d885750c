#include "io/safetensors.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "core/check.hpp"
#include "io/json.hpp"
#include "io/stored_tensor.hpp"
#include "kernels/common/formats.hpp"

namespace fp8train {
namespace {

using HeaderLength = std::uint64_t;

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr HeaderLength kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::int64_t kLengthBytes = sizeof(HeaderLength);

std::string read_header(const InputFile& file) {
  refuse_lfs_pointer(file);
  if (file.size() < kLengthBytes) fail_cut_off(file, kLengthBytes);
  HeaderLength length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes)
    fail<InputError>(
        "{}: not a safetensors file, or a damaged one: its header would take {} bytes, and the limit is {}",
        file.path().string(), length, kMaxHeaderBytes);
  const auto bytes = static_cast<std::int64_t>(length);
  if (bytes > file.size() - kLengthBytes) fail_cut_off(file, kLengthBytes + length);
  return file.read_string(kLengthBytes, bytes);
}

std::vector<std::int64_t> read_sizes(const JsonFields& entry, std::string_view key) {
  std::vector<std::int64_t> sizes;
  for (const Json& size : entry.array(key)) {
    if (!size.is_number_unsigned() || !std::in_range<std::int64_t>(size.get<std::uint64_t>()))
      entry.reject(key, fmt::format("holds {}, which is no size", describe(size)));
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

/// A tensor's bytes, counted from the end of the header.
struct Extent {
  std::int64_t begin;
  std::int64_t end;
};

Extent read_extent(const JsonFields& entry) {
  const std::vector<std::int64_t> offsets = read_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) entry.reject("data_offsets", "must be a start and an end");
  return {offsets[0], offsets[1]};
}

/// A tensor of a dtype that cannot be read, such as a mask of BOOL, is an error only for whoever asks for its values.
StoredTensor read_entry(const JsonFields& entry, const Extent& extent) {
  StoredTensor tensor{.dtype_name = entry.get<std::string>("dtype"), .shape = read_sizes(entry, "shape"), .numel = 1};
  for (const std::int64_t size : tensor.shape)
    if (__builtin_mul_overflow(tensor.numel, size, &tensor.numel)) entry.reject("shape", "is too large");
  const std::int64_t bytes = extent.end - extent.begin;
  const std::optional<DType> dtype = float_dtype(tensor.dtype_name);
  if (dtype && (bytes % size_of(*dtype) != 0 || bytes / size_of(*dtype) != tensor.numel))
    entry.reject("shape", fmt::format("has {} elements of {}, but {} bytes", tensor.numel, tensor.dtype_name, bytes));
  return tensor;
}

void check_extents(std::vector<Extent> extents, const InputFile& file, std::int64_t data_start) {
  // By the end too, so that an empty tensor comes before the one that starts where it does.
  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return std::pair(a.begin, a.end) < std::pair(b.begin, b.end); });
  std::int64_t end = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != end)
      fail_malformed(file, fmt::format("its tensors {} at data offset {}",
                                       extent.begin < end ? "overlap" : "leave a gap", extent.begin));
    end = extent.end;
  }
  const std::int64_t available = file.size() - data_start;
  if (end > available) fail_cut_off(file, static_cast<std::uint64_t>(data_start) + end);
  if (end < available) fail_malformed(file, fmt::format("{} bytes follow its last tensor", available - end));
}

/// The header is padded to this, so that readers which map the file find aligned elements.
constexpr std::int64_t kAlignment = 8;

std::int64_t numel(const TensorDescription& tensor) {
  return std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies());
}

std::string make_header(const std::vector<TensorDescription>& tensors) {
  Json header = {{std::string(kMetadataKey), {{"format", "pt"}}}};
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

StoredTensors open_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const std::string text = read_header(*file);
  const Json json = parse_json(text, path.string());
  const JsonFields header(json, path.string());
  const std::int64_t data_start = kLengthBytes + std::ssize(text);

  StoredTensors tensors;
  std::vector<Extent> extents;
  for (const auto& item : json.items()) {
    if (item.key() == kMetadataKey) continue;
    const JsonFields entry = header.object(item.key());
    const Extent& extent = extents.emplace_back(read_extent(entry));
    StoredTensor& tensor = tensors[item.key()] = read_entry(entry, extent);
    tensor.name = item.key();
    tensor.file = file;
    tensor.offset = extent.begin;
  }
  check_extents(std::move(extents), *file, data_start);
  for (auto& [name, tensor] : tensors) tensor.offset += data_start;  // Only now known not to overflow.
  return tensors;
}

std::string_view safetensors_dtype(DType dtype) {
  for (const auto& [name, known] : kStoredFloatTypes)
    if (known == dtype) return name;
  if (dtype == DType::U8) return "U8";
  fail<UsageError>("a safetensors file cannot hold {}", to_string(dtype));
}

std::string safetensors_prefix(const std::vector<TensorDescription>& tensors) {
  const std::string header = make_header(tensors);
  const HeaderLength length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, std::vector<TensorDescription> tensors)
    : path_(path), tensors_(std::move(tensors)), file_(path) {
  for (const TensorDescription& tensor : tensors_)
    if (std::ranges::count(kStoredFloatTypes, tensor.dtype, &StoredFloatType::dtype) == 0)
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
    fail<UsageError>("{}: '{}' has not been written completely", path_.string(), tensors_[current_].name);
  file_.commit();
}

void SafetensorsWriter::skip_finished_tensors() {
  while (current_ < tensors_.size() && written_ == numel(tensors_[current_])) {
    ++current_;
    written_ = 0;
  }
}

}  // namespace fp8train
