// From a data file to records. Each file type divides the text in its own way, and RecordReader picks one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "data/row_limit.hpp"
#include "io/byte_stream.hpp"
#include "io/encoding.hpp"
#include "io/files.hpp"

namespace fp8train::data {

/// A file's text, a little at a time, whatever its compression and encoding. It is UTF-8, and its lines end in LF.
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
  std::string decode(std::string_view bytes);

  ByteStream bytes_;
  std::string name_;
  TextDecoder decoder_;
  std::optional<TextDecoder> as_utf8_;  ///< Under the key `encoding`, until the file shows that it is not UTF-8.
  std::string buffer_;
  std::size_t skipped_ = 0;
  std::int64_t line_ = 1;
};

struct JsonText {
  std::string text;
};

/// A table's row, which may end before its header does.
struct Cells {
  std::shared_ptr<const std::vector<std::string>> header;
  std::vector<std::string> values;
};

/// A document of plain text, or a part of one.
struct Passage {
  /// The end of the part before this one, and then this one.
  std::string text;
  /// The bytes that belong to the part before. There are none in the first.
  std::size_t overlap = 0;
  bool is_last = true;
};

/// A row that is not parsed yet, since that can be done in parallel.
struct Record {
  std::int64_t line = 0;  ///< In Parquet and Arrow files, the row.
  std::variant<JsonText, Cells, Passage> content;

  /// About as much as it holds in memory.
  std::size_t bytes() const;
};

/// Gives the next record, or nothing at the end. Throws InputError.
using NextRecord = std::function<std::optional<Record>()>;

/// Whether columns of these names make a row that can be read.
using HeaderTest = std::function<bool(std::span<const std::string> names)>;

struct RecordOptions {
  HeaderTest is_header;
  /// For the message about a table without such a header.
  std::string needed_columns;
  /// Whether a plain text file is one document, or one on each line.
  bool text_is_one_document = false;
  std::string encoding;  ///< As in DatasetOptions.
};

class RecordReader {
 public:
  /// Tells the file's type from its start and its name.
  RecordReader(const std::filesystem::path& path, const RecordOptions& options);

  std::optional<Record> next() { return next_(); }
  std::int64_t bytes_read() const { return bytes_read_(); }
  /// False for Parquet and Arrow.
  bool is_text() const { return stream_.has_value(); }
  /// Says so if text above a table's header was skipped.
  const std::optional<std::string>& warning() const { return warning_; }

 private:
  std::optional<TextStream> stream_;
  NextRecord next_;
  std::function<std::int64_t()> bytes_read_;
  std::optional<std::string> warning_;
};

// Each stream must outlive the function that is returned.

/// An object on each line, objects spread over lines, or an array of them.
NextRecord json_records(TextStream& stream);
/// A document on each line that is not blank.
NextRecord text_lines(TextStream& stream);
/// One document of any size, in parts.
NextRecord text_passages(TextStream& stream);

struct TableHeader {
  /// LF if there is one column.
  char separator = ',';
  std::vector<std::string> names;
  /// Where its line starts and ends in the text.
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// The first line of `text` that is a header under one of the usual separators.
std::optional<TableHeader> find_header(std::string_view text, const HeaderTest& is_header);
/// Whether a text starts with a line of short names, and goes on with lines of as many cells.
bool starts_like_table(std::string_view text);
/// CSV, TSV and their like. The stream starts at the header's line.
NextRecord table_records(TextStream& stream, const TableHeader& header);

}  // namespace fp8train::data
