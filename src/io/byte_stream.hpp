// A file's bytes, a chunk at a time, whether it is gzipped or not.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "io/files.hpp"

struct gzFile_s;

namespace fp8train {

/// Reads a file from front to back, and unpacks it if it is gzipped. Failures throw InputError.
class ByteStream {
 public:
  explicit ByteStream(const std::filesystem::path& path);

  /// The next 64 KiB, or as much as is left.
  std::string next();
  /// Of the file as it is stored.
  std::int64_t bytes_read() const;

 private:
  void check_gzip_end() const;

  InputFile file_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> stream_;
};

}  // namespace fp8train
