#include "data/records.hpp"

#include <algorithm>
#include <utility>

#include "core/check.hpp"
#include "data/arrow_records.hpp"
#include "io/ascii.hpp"
#include "text/unicode.hpp"

namespace fp8train::data {
namespace {

// ---- Files that hold no text

using namespace std::string_view_literals;

struct Signature {
  std::string_view start;
  std::string_view problem;
};

/// RecordReader takes these elsewhere unless they are gzipped.
constexpr std::string_view kArrow = "this is a gzipped Arrow file; unpack it";

constexpr Signature kSignatures[] = {
    {"PAR1", "this is a gzipped Parquet file; unpack it"},
    {"ARROW1", kArrow},
    {"\xFF\xFF\xFF\xFF", kArrow},
    {"PK\x03\x04", "this is an Excel workbook or another zip archive; save the sheet as CSV, or unpack the archive"},
    {"\xD0\xCF\x11\xE0", "this is an Excel workbook or another Office file; save the sheet as CSV"},
    {"\x28\xB5\x2F\xFD", "this is compressed with zstd; unpack it, or use gzip"},
    {"\xFD\x37\x7A\x58\x5A\0"sv, "this is compressed with xz; unpack it, or use gzip"},
    {"BZh91AY&SY", "this is compressed with bzip2; unpack it, or use gzip"},
    {"\x1F\x8B", "this is gzipped twice; unpack it once"},
    {"%PDF-", "this is a PDF file; extract its text"},
    {"version https://git-lfs", "this is a Git LFS pointer, in place of the data that 'git lfs pull' fetches"},
};

// ---- Telling a file's type

constexpr std::size_t kLongestQuote = 80;

std::string extension_of(const std::filesystem::path& path) {
  const std::string last = ascii::lower(path.extension().string());
  return last == ".gz" ? ascii::lower(path.stem().extension().string()) : last;
}

/// Prose may start with a bracket too, but not with these.
bool starts_like_json(std::string_view text) {
  text = ascii::trim(text);
  if (text.starts_with('[')) text = ascii::trim(text.substr(1));
  return text.starts_with('{') && ascii::trim(text.substr(1)).starts_with('"');
}

/// Spreadsheets also save tables as .txt, but a line of prose or code may happen to hold a column's name.
bool is_clearly_header(const TableHeader& header, bool has_title) {
  if (header.names.size() < 2 || std::ranges::count(header.names, "") > 0) return false;
  return header.separator == '\t' || (!has_title && std::ranges::all_of(header.names, ascii::is_plain_name));
}

[[noreturn]] void reject_header(TextStream& stream, std::string_view needed_columns) {
  const std::string_view text = ascii::trim(stream.text());
  std::size_t length = std::min({text.find('\n'), text.size(), kLongestQuote});
  while (length < text.size() && ascii::is_continuation(text[length])) --length;
  const std::string first_line(text.substr(0, length));
  stream.more();  // The header may have been hidden by a fault in the encoding, which this throws.
  stream.reject(fmt::format("no header is found: the table starts with '{}', but needs the columns {}", first_line,
                            needed_columns));
}

// ---- JSON. This finds where each row ends, and leaves the rest to the parser.

constexpr std::string_view kSpace = " \t\n";

/// Returns whether anything follows. Files that were joined with cat have a byte order mark between their rows.
bool skip_space(TextStream& stream) {
  while (stream.reaches(0)) {
    const std::string_view rest = text::without_bom(stream.text());
    const std::size_t space =
        stream.text().size() - rest.size() + std::min(rest.find_first_not_of(kSpace), rest.size());
    if (space == 0) return true;
    stream.skip(space);
  }
  return false;
}

Record take(TextStream& stream, std::size_t length) {
  Record record{.line = stream.line(), .content = JsonText{std::string(stream.text().substr(0, length))}};
  stream.skip(length);
  return record;
}

/// Where the value at the stream's start ends, or a place by which it has gone wrong.
std::size_t value_length(TextStream& stream) {
  std::int64_t depth = 0;
  bool in_string = false;
  std::size_t i = 0;
  while (stream.reaches(i)) {
    for (const std::string_view text = stream.text(); i < text.size(); ++i) {
      const char c = text[i];
      if (in_string) {
        if (c == '\n') return i;
        if (c == '\\') ++i;
        in_string = c != '"';
      } else if (c == '"') {
        in_string = true;
      } else if (c == '{' || c == '[') {
        ++depth;
      } else if (c == '}' || c == ']') {
        if (--depth <= 0) return depth == 0 || i == 0 ? i + 1 : i;
      } else if (depth == 0 && (c == ',' || c == '\n')) {
        return std::max<std::size_t>(i, 1);
      }
    }
  }
  return i;
}

/// Reads arrays that follow one another as one, and lets a comma follow the last row.
class ArrayRecords {
 public:
  explicit ArrayRecords(TextStream& stream) : stream_(&stream) {}

  std::optional<Record> operator()() {
    while (skip_space(*stream_)) {
      const char c = stream_->text().front();
      if (place_ == Place::Outside) {
        if (c != '[') stream_->reject("invalid JSON: more follows the ']' that ends the array");
        place_ = Place::BeforeRow;
      } else if (c == ']') {
        place_ = Place::Outside;
      } else if (place_ == Place::AfterRow) {
        if (c != ',') stream_->reject("invalid JSON: a ',' or a ']' must follow each row of the array");
        place_ = Place::BeforeRow;
      } else {
        place_ = Place::AfterRow;
        return take(*stream_, value_length(*stream_));
      }
      stream_->skip(1);
    }
    if (place_ != Place::Outside) stream_->reject("invalid JSON: the file ends before the array's ']'; is it cut off?");
    return std::nullopt;
  }

 private:
  enum class Place : std::uint8_t { Outside, BeforeRow, AfterRow };

  TextStream* stream_;
  Place place_ = Place::Outside;
};

// ---- Plain text

/// A passage ends at the first good place after this many bytes, or else at the second size.
constexpr std::size_t kPassageBytes = 1 << 15;
constexpr std::size_t kLongestPassage = 1 << 22;
constexpr std::size_t kOverlapBytes = 64;

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
bool is_visible_ascii(char c) { return c > ' ' && c <= '~'; }

/// Whether tokenizers divide the text before `i` in any case: ahead of a space that follows a word, or after a lone LF.
bool is_token_boundary(std::string_view text, std::size_t i) {
  return (text[i] == ' ' && is_visible_ascii(text[i - 1])) ||
         (text[i - 1] == '\n' && !is_space(text[i - 2]) && !is_space(text[i]));
}

std::size_t passage_length(TextStream& stream) {
  for (std::size_t i = kPassageBytes; stream.reaches(i); ++i) {
    const std::string_view text = stream.text();
    if (is_token_boundary(text, i) || (i >= kLongestPassage && !ascii::is_continuation(text[i]))) return i;
  }
  return stream.text().size();
}

std::string_view last_characters(std::string_view text) {
  std::size_t begin = text.size() - std::min(text.size(), kOverlapBytes);
  while (ascii::is_continuation(text[begin])) ++begin;
  return text.substr(begin);
}

}  // namespace

TextStream::TextStream(const std::filesystem::path& path, const std::string& encoding)
    : bytes_(path),
      name_(path.string()),
      decoder_(name_, encoding,
               "set the key 'encoding' if all data files have the same one, such as windows-1252 or utf-16le; or save "
               "it as UTF-8") {
  const std::string head = bytes_.next();
  for (const Signature& signature : kSignatures) {
    if (head.starts_with(signature.start)) reject(signature.problem);
  }
  if (!encoding.empty()) as_utf8_.emplace(name_);
  buffer_ = decode(head);
  if (buffer_.empty()) more();
}

// The key covers every data file, and most encodings would turn a UTF-8 file among them into nonsense without a fault.
std::string TextStream::decode(std::string_view bytes) {
  std::string decoded = decoder_.push(bytes);
  if (!as_utf8_) return decoded;
  std::string utf8;
  try {
    utf8 = as_utf8_->push(bytes);
    as_utf8_->push({});  // A fault is thrown one call late.
  } catch (const InputError&) {
    as_utf8_.reset();
    return decoded;
  }
  const bool loses_lines = utf8.find('\n') != std::string::npos && decoded.find('\n') == std::string::npos;
  if (decoded != utf8 && (loses_lines || std::ranges::any_of(utf8, ascii::is_continuation))) {
    fail<InputError>(
        "{}: this is valid UTF-8, but the key 'encoding' would read it as other text; save all data files as UTF-8, "
        "and remove the key",
        name_);
  }
  return decoded;
}

bool TextStream::more() {
  if (text().size() > kMaxRowBytes)
    reject(fmt::format("the row that starts here has more than {} MiB; is a quote or a bracket left open?",
                       kMaxRowBytes >> 20));
  buffer_.erase(0, std::exchange(skipped_, 0));
  for (;;) {
    const std::string bytes = bytes_.next();
    const std::string decoded = bytes.empty() ? decoder_.finish() : decode(bytes);
    buffer_ += decoded;
    if (!decoded.empty() || bytes.empty()) return !decoded.empty();
  }
}

bool TextStream::reaches(std::size_t index) {
  while (skipped_ + index >= buffer_.size()) {
    if (!more()) return false;
  }
  return true;
}

std::size_t TextStream::line_length() {
  for (std::size_t searched = 0;;) {
    if (const std::size_t end = text().find('\n', searched); end != std::string_view::npos) return end;
    searched = text().size();
    if (!more()) return searched;
  }
}

void TextStream::skip(std::size_t bytes) {
  const std::string_view passed = text().substr(0, bytes);
  for (std::size_t at = 0; (at = passed.find('\n', at)) != std::string_view::npos; ++at) ++line_;
  skipped_ += passed.size();
}

void TextStream::reject(std::string_view problem) const { fail<InputError>("{}:{}: {}", name_, line_, problem); }

std::size_t Record::bytes() const {
  std::size_t size = sizeof(Record);
  if (const auto* json = std::get_if<JsonText>(&content)) size += json->text.size();
  if (const auto* passage = std::get_if<Passage>(&content)) size += passage->text.size();
  if (const auto* cells = std::get_if<Cells>(&content)) {
    for (const std::string& value : cells->values) size += sizeof(std::string) + value.size();
  }
  return size;
}

RecordReader::RecordReader(const std::filesystem::path& path, const RecordOptions& options) {
  if (is_arrow_or_parquet(path)) {
    const auto records = std::make_shared<ArrowRecords>(path);
    next_ = [records] { return records->next(); };
    bytes_read_ = [records] { return records->bytes_read(); };
    return;
  }

  TextStream& stream = stream_.emplace(path, options.encoding);
  bytes_read_ = [&stream] { return stream.bytes_read(); };
  const std::string extension = extension_of(path);
  const std::string_view head = stream.text();
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson" || starts_like_json(head)) {
    next_ = json_records(stream);
    return;
  }

  const bool is_named_table = extension == ".csv" || extension == ".tsv" || extension == ".tab";
  const std::optional<TableHeader> header = find_header(head, options.is_header);
  const bool has_title = header && !ascii::trim(head.substr(0, header->begin), " \t\n,;|").empty();
  if (header && (is_named_table || is_clearly_header(*header, has_title))) {
    stream.skip(header->begin);
    if (has_title)
      warning_ = fmt::format("{}:{}: this is the header; what is above it is not read", stream.name(), stream.line());
    next_ = table_records(stream, *header);
  } else if (is_named_table ? !ascii::trim(head).empty() : starts_like_table(head)) {
    reject_header(stream, options.needed_columns);
  } else {
    next_ = options.text_is_one_document ? text_passages(stream) : text_lines(stream);
  }
}

NextRecord json_records(TextStream& stream) {
  if (skip_space(stream) && stream.text().starts_with('[')) return ArrayRecords(stream);
  return [&stream]() -> std::optional<Record> {
    if (!skip_space(stream)) return std::nullopt;
    // A row goes on past its line only if it is laid out so. Otherwise a broken line would swallow the next.
    const std::size_t length = stream.line_length();
    const bool is_spread = ascii::trim(stream.text().substr(0, length)) == "{";
    return take(stream, is_spread ? value_length(stream) : length);
  };
}

NextRecord text_lines(TextStream& stream) {
  return [&stream]() -> std::optional<Record> {
    while (stream.reaches(0)) {
      const std::size_t length = stream.line_length();
      const std::string_view line = stream.text().substr(0, length);
      const std::int64_t number = stream.line();
      stream.skip(length + 1);
      if (!ascii::trim(line).empty()) return Record{.line = number, .content = Passage{.text = std::string(line)}};
    }
    return std::nullopt;
  };
}

NextRecord text_passages(TextStream& stream) {
  return [&stream, overlap = std::string()]() mutable -> std::optional<Record> {
    if (!stream.reaches(0)) return std::nullopt;
    const std::size_t length = passage_length(stream);
    const std::string_view text = stream.text().substr(0, length);
    Record record{
        .line = stream.line(),
        .content = Passage{
            .text = overlap + std::string(text), .overlap = overlap.size(), .is_last = length == stream.text().size()}};
    overlap = last_characters(text);
    stream.skip(length);
    return record;
  };
}

}  // namespace fp8train::data
