#include "data/records.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "io/ascii.hpp"

namespace fp8train::data {
namespace {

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

}  // namespace

std::size_t Record::bytes() const {
  std::size_t size = sizeof(Record);
  if (const auto* json = std::get_if<JsonText>(&content)) size += json->text.size();
  if (const auto* passage = std::get_if<Passage>(&content)) size += passage->text.size();
  if (const auto* cells = std::get_if<Cells>(&content)) {
    for (const std::string& value : cells->values) size += sizeof(std::string) + value.size();
  }
  return size;
}

RecordReader::RecordReader(const std::filesystem::path& path, const RecordOptions& options)
    : stream_(path, options.encoding) {
  const std::string extension = extension_of(path);
  const std::string_view head = stream_.text();
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson" || starts_like_json(head)) {
    next_ = json_records(stream_);
    return;
  }

  const bool is_named_table = extension == ".csv" || extension == ".tsv" || extension == ".tab";
  const std::optional<TableHeader> header = find_header(head, options.is_header);
  const bool has_title = header && !ascii::trim(head.substr(0, header->begin), " \t\n,;|").empty();
  if (header && (is_named_table || is_clearly_header(*header, has_title))) {
    stream_.skip(header->begin);
    if (has_title)
      warning_ = fmt::format("{}:{}: this is the header; what is above it is not read", stream_.name(), stream_.line());
    next_ = table_records(stream_, *header);
  } else if (is_named_table ? !ascii::trim(head).empty() : starts_like_table(head)) {
    reject_header(stream_, options.needed_columns);
  } else {
    next_ = options.text_is_one_document ? text_passages(stream_) : text_lines(stream_);
  }
}

}  // namespace fp8train::data
