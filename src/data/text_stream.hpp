// A data file's text, a little at a time, whatever its compression and encoding.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "io/encoding.hpp"
#include "io/files.hpp"

namespace fp8train::data {

/// The most text that one row may have.
inline constexpr std::size_t kMaxRowBytes = std::size_t{64} << 20;

/// The text is UTF-8, and its lines end in LF.
class TextStream {
 public:
  /// Reads the file's start. Throws InputError that says what the file is, if it is of a known type that holds no text.
  /// `encoding` is as in DatasetOptions.
  TextStream(const std::filesystem::path& path, const std::string& encoding);

  /// What has been read and not yet skipped. Valid until more().
  std::string_view text() const { return std::string_view(buffer_).substr(skipped_); }
  /// Lengthens text(), or returns false at the end. A fault in the file is thrown only once all before it is in text().
  /// Call it only while text() holds no complete row, since text beyond kMaxRowBytes is refused.
  bool more();
  /// Whether text() has a byte at `index`, after as much reading as that takes.
  bool reaches(std::size_t index);
  /// The length of the line that text() starts with, without its LF.
  std::size_t line_length();
  void skip(std::size_t bytes);

  const std::string& name() const { return name_; }
  /// The line that text() starts on.
  std::int64_t line() const { return line_; }
  /// Of the file as it is stored.
  std::int64_t bytes_read() const { return bytes_.bytes_read(); }

  /// Throws InputError as "name:line: problem".
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  ByteStream bytes_;
  std::string name_;
  TextDecoder decoder_;
  std::string buffer_;
  std::size_t skipped_ = 0;
  std::int64_t line_ = 1;
};

}  // namespace fp8train::data
