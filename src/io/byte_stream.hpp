// A file's bytes, a chunk at a time, whether it is gzipped or not.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "io/files.hpp"

namespace fp8train {

inline constexpr std::string_view kGzipStart = "\x1F\x8B";

class Inflater;

class ByteStream {
 public:
  static constexpr std::int64_t kChunkSize = 1 << 16;

  /// Tells gzip by the file's first bytes. Throws InputError.
  explicit ByteStream(const std::filesystem::path& path);
  ~ByteStream();

  /// A full chunk, unless the end or a fault comes first. The next call then returns nothing, or throws InputError.
  std::string next();

  /// Of the file as it is stored.
  std::int64_t bytes_read() const { return offset_; }

 private:
  std::string read_stored();

  InputFile file_;
  std::int64_t offset_ = 0;
  std::unique_ptr<Inflater> inflater_;  ///< Null unless the file is gzipped.
};

}  // namespace fp8train
