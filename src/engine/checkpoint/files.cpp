#include "engine/checkpoint/files.hpp"

#include <xxhash.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "core/tensor_impl.hpp"

namespace fp8train::checkpoint {
namespace {

namespace fs = std::filesystem;

void read_span(const InputFile& file, const FileRecord& record, std::int64_t span, std::string& bytes) {
  const std::int64_t begin = span * kSpanBytes;
  bytes.resize(std::min(kSpanBytes, record.bytes - begin));
  file.read(begin, std::as_writable_bytes(std::span(bytes)));
  if (checksum_of(bytes) != record.checksums.at(span)) {
    fail_damaged(file.path(), "bytes {} to {} do not match their checksum", begin, begin + std::ssize(bytes));
  }
}

}  // namespace

void require_file(const std::filesystem::path& file) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(file, ignored);
  if (status_known(status) && !is_regular_file(status)) fail_damaged(file, "the file is missing");
}

std::uint64_t checksum_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::int64_t span_count(std::int64_t bytes) { return bytes == 0 ? 1 : (bytes - 1) / kSpanBytes + 1; }

RecordedFile::RecordedFile(const fs::path& path) : file_(path), record_{.name = path.filename().string()} {}

void RecordedFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    if (std::ssize(span_) == kSpanBytes) flush();
    const std::string_view part = bytes.substr(0, kSpanBytes - span_.size());
    span_ += part;
    bytes.remove_prefix(part.size());
  }
}

FileRecord RecordedFile::commit() {
  flush();
  file_.commit();
  return std::move(record_);
}

void RecordedFile::flush() {
  file_.write(span_);
  record_.bytes += std::ssize(span_);
  record_.checksums.push_back(checksum_of(span_));
  span_.clear();
}

void verify_size(const fs::path& folder, const FileRecord& record) {
  const fs::path path = folder / record.name;
  require_file(path);
  const std::int64_t bytes = InputFile(path).size();
  if (bytes != record.bytes) fail_damaged(path, "the file has {} bytes, and was saved with {}", bytes, record.bytes);
}

void verify_files(const fs::path& folder, std::span<const FileRecord> records, int share, int shares) {
  std::string bytes;
  std::int64_t turn = 0;
  for (const FileRecord& record : records) {
    for (std::int64_t span = 0; span < std::ssize(record.checksums); ++span) {
      if (turn++ % shares != share) continue;
      verify_size(folder, record);
      read_span(InputFile(folder / record.name), record, span, bytes);
    }
  }
}

std::string read_verified(const fs::path& folder, const FileRecord& record) {
  verify_size(folder, record);
  const InputFile file(folder / record.name);
  std::string content;
  std::string bytes;
  for (std::int64_t span = 0; span < std::ssize(record.checksums); ++span) {
    read_span(file, record, span, bytes);
    content += bytes;
  }
  return content;
}

TensorFiles::TensorFiles(std::filesystem::path folder, const Manifest& manifest)
    : folder_(std::move(folder)), manifest_(manifest) {}

const StoredTensors& TensorFiles::open(const std::string& file) {
  // It has matched its checksums, so a failure here is no damage: most likely the disk has failed since.
  if (!open_.contains(file)) open_.emplace(file, open_safetensors(folder_ / file));
  return open_.at(file);
}

const StoredTensor& TensorFiles::find(const std::string& file, const std::string& name, DType dtype,
                                      std::optional<std::int64_t> length) {
  const StoredTensors& tensors = open(file);
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail_damaged(folder_ / file, "'{}' is missing", name);
  const StoredTensor& tensor = found->second;
  const Shape shape{length.value_or(tensor.numel)};
  if (tensor.dtype_name != safetensors_dtype(dtype) || tensor.shape != shape) {
    fail_damaged(folder_ / file, "'{}' is not {} {}", name, safetensors_dtype(dtype), describe(shape));
  }
  if (tensor.numel > (tensor.file->size() - tensor.offset) / size_of(dtype)) {
    fail_damaged(folder_ / file, "'{}' goes past the end of the file", name);
  }
  return tensor;
}

std::vector<StoredBlocks> TensorFiles::find(const std::string& parameter, std::size_t field, const BlockRange& wanted) {
  const ParameterRecord& record = manifest_.parameters.at(parameter);
  const Encoding& encoding = *record.encodings.at(field);
  std::vector<StoredBlocks> found;
  for (const auto& [file_index, blocks] : record.pieces) {
    if (blocks.within(wanted).size() == 0) continue;
    const std::string& file = manifest_.files.at(file_index).name;
    StoredBlocks& stored = found.emplace_back(StoredBlocks{.blocks = blocks});
    stored.codes = find(file, codes_name(parameter, kFields[field], blocks.begin), encoding.container,
                        blocks.size() * kStateBlockSize);
    if (encoding.scaled) {
      stored.scales = find(file, scales_name(parameter, kFields[field], blocks.begin), DType::F32, blocks.size());
    }
  }
  return found;
}

}  // namespace fp8train::checkpoint
