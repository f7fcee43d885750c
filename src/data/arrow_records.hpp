// Parquet and Arrow files. The program fp8train-arrow reads them, and apps/arrow/main.cpp says why and how.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "data/records.hpp"

namespace fp8train::data {

/// Whether a file starts as Parquet does, or either form of Arrow's IPC format.
bool is_arrow_or_parquet(const std::filesystem::path& path);

/// fp8train-arrow, beside this program or else on the PATH.
std::optional<std::filesystem::path> find_arrow_reader();
/// The same, but throws InputError that says how to get it, and that `file` needs it.
std::filesystem::path require_arrow_reader(std::string_view file);

/// A record's line is its row, counted from 1.
class ArrowRecords {
 public:
  explicit ArrowRecords(const std::filesystem::path& path);
  ~ArrowRecords();
  ArrowRecords(const ArrowRecords&) = delete;
  ArrowRecords& operator=(const ArrowRecords&) = delete;

  /// Nothing at the end. Throws InputError.
  std::optional<Record> next();
  std::int64_t bytes_read() const { return bytes_read_; }

 private:
  /// Nothing once the reader has stopped, even in the middle of a line. Valid until the next call.
  std::optional<std::string_view> read_line();
  [[noreturn]] void fail_with(const std::string& last_words);

  std::string name_;
  std::int64_t size_ = 0;
  pid_t reader_ = 0;
  int output_ = -1;
  std::string buffer_;
  std::size_t consumed_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t bytes_read_ = 0;
  bool is_at_end_ = false;
};

}  // namespace fp8train::data
