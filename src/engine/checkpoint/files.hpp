// A checkpoint's folder and files: writing them with checksums, verifying them, and finding tensors in them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/check.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "engine/checkpoint/manifest.hpp"
#include "io/files.hpp"
#include "io/safetensors.hpp"

namespace fp8train::checkpoint {

template <class... Args>
[[noreturn]] void fail_damaged(const std::filesystem::path& file, fmt::format_string<Args...> format, Args&&... args) {
  fail<DamagedCheckpointError>("{}: the checkpoint is damaged: {}", file.string(),
                               fmt::format(format, std::forward<Args>(args)...));
}

/// A missing file is damage. One that cannot be looked at passes, so that opening it names the cause.
void require_file(const std::filesystem::path& file);

/// Where to read `folder` from: itself or, after a save was killed while replacing it, where it was set aside.
/// Throws InputError if there is no such folder.
std::filesystem::path locate(const std::filesystem::path& folder);

/// The folder's absolute path without links. Throws InputError if it exists, and is neither empty nor a checkpoint.
std::filesystem::path replaceable(const std::filesystem::path& folder);

/// XXH3 with 64 bits and no seed.
std::uint64_t checksum_of(std::string_view bytes);

/// An empty file has one empty span.
std::int64_t span_count(std::int64_t bytes);

/// Writes a file and makes its record, with one span in memory.
class RecordedFile {
 public:
  explicit RecordedFile(const std::filesystem::path& path);

  void write(std::string_view bytes);
  /// Syncs the file.
  FileRecord commit();

 private:
  void flush();

  AtomicFile file_;
  FileRecord record_;
  std::string span_;
};

// These throw DamagedCheckpointError for a file that is missing or differs from its record, and a plain InputError for
// one that cannot be read.

void verify_size(const std::filesystem::path& folder, const FileRecord& record);
/// Verifies share `share` of `shares` of the files. Together the shares read each byte once.
void verify_files(const std::filesystem::path& folder, std::span<const FileRecord> records, int share = 0,
                  int shares = 1);
std::string read_verified(const std::filesystem::path& folder, const FileRecord& record);

/// The most elements that are on their way between a file and a device: 4 MiB in FP32.
inline constexpr std::int64_t kElementsAtOnce = 8192 * kStateBlockSize;

/// Some blocks of one field of a parameter, as they lie in a file.
struct StoredBlocks {
  BlockRange blocks;
  StoredTensor codes;
  StoredTensor scales;  ///< Without a file if the field has none.
};

/// Opens each file, which must have been verified, when it is first needed. A tensor that is not as the manifest says
/// throws DamagedCheckpointError.
class TensorFiles {
 public:
  /// The manifest must outlive this.
  TensorFiles(std::filesystem::path folder, const Manifest& manifest);

  const StoredTensors& open(const std::string& file);
  /// A vector of this dtype and, if one is given, length, which lies within its file.
  const StoredTensor& find(const std::string& file, const std::string& name, DType dtype,
                           std::optional<std::int64_t> length);
  /// The pieces of a parameter's field that hold any of `wanted`, in order. They keep their files open.
  std::vector<StoredBlocks> find(const std::string& parameter, std::size_t field, const BlockRange& wanted);

 private:
  std::filesystem::path folder_;
  const Manifest& manifest_;
  std::map<std::string, StoredTensors> open_;
};

}  // namespace fp8train::checkpoint
