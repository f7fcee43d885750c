// CSV as RFC 4180 has it, with any of the usual separators.
#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "core/check.hpp"
#include "data/records.hpp"
#include "io/ascii.hpp"
#include "text/unicode.hpp"

namespace fp8train::data {
namespace {

constexpr char kOneColumn = '\n';
constexpr char kSeparators[] = {',', ';', '\t', '|'};
constexpr int kMostLinesAboveHeader = 50;
constexpr std::size_t kMaxColumns = 1 << 14;

bool is_blank(const std::string& cell) { return ascii::trim(cell).empty(); }

std::string_view name_in(std::string_view cell) { return ascii::trim(text::without_bom(cell), " \t\""); }

std::vector<std::string> split_header(std::string_view line, char separator) {
  std::vector<std::string> names;
  bool in_quotes = false;
  for (std::size_t begin = 0, i = 0; i <= line.size(); ++i) {
    if (i < line.size() && line[i] == '"') in_quotes = !in_quotes;
    if (i < line.size() && (in_quotes || line[i] != separator)) continue;
    names.emplace_back(name_in(line.substr(begin, i - begin)));
    begin = i + 1;
  }
  return names;
}

std::size_t end_of_line(std::string_view text, std::size_t begin) {
  return std::min(text.find('\n', begin), text.size());
}

std::optional<TableHeader> header_at(std::string_view text, std::size_t begin, const HeaderTest& is_header) {
  const std::size_t end = end_of_line(text, begin);
  for (const char separator : kSeparators) {
    std::vector<std::string> names = split_header(text.substr(begin, end - begin), separator);
    if (!is_header(names)) continue;
    return TableHeader{
        .separator = names.size() > 1 ? separator : kOneColumn, .names = std::move(names), .begin = begin, .end = end};
  }
  return std::nullopt;
}

std::ptrdiff_t count_names(const TableHeader& header) {
  return std::ranges::count_if(header.names, std::not_fn(is_blank));
}

/// A title such as "Text" or "Conversations" looks like a header of one column, unless one of several comes next.
TableHeader past_title(TableHeader header, std::string_view text, const HeaderTest& is_header) {
  const std::size_t filled = text.find_first_not_of(" \t\n,;|", header.end);
  if (count_names(header) > 1 || filled == std::string_view::npos) return header;
  std::optional<TableHeader> next = header_at(text, text.rfind('\n', filled) + 1, is_header);
  const auto is_name = [](const std::string& name) { return name.empty() || ascii::is_plain_name(name); };
  if (next && count_names(*next) > 1 && std::ranges::all_of(next->names, is_name)) return *std::move(next);
  return header;
}

bool is_column_name(std::string_view name) {
  constexpr std::size_t kLongestName = 40;
  const auto is_allowed = [](char c) {
    return ascii::is_name_character(c) || static_cast<unsigned char>(c) > '~' ||
           std::string_view(" #:()/%").find(c) != std::string_view::npos;
  };
  const auto ends_name = [&](std::string_view stop) { return name.ends_with(stop); };
  return !name.empty() && name.size() <= kLongestName && (name.front() < '0' || name.front() > '9') &&
         std::ranges::none_of(std::array{".", "。", "！", "？"}, ends_name) && std::ranges::all_of(name, is_allowed);
}

bool has_columns(std::string_view text, char separator) {
  constexpr int kRowsCompared = 10;
  text.remove_prefix(std::min(text.find_first_not_of('\n'), text.size()));
  const std::string_view first = text.substr(0, end_of_line(text, 0));
  std::vector<std::string> names = split_header(first, separator);
  const std::size_t columns = names.size();
  // An index has no name, but the next row has a number for it, unlike indented text.
  const bool is_indented = separator == '\t' && text.substr(first.size()).starts_with("\n\t");
  if (names.front().empty() && !is_indented) names.erase(names.begin());
  // Prose has a space after its commas.
  if (names.size() < 2 || !std::ranges::all_of(names, is_column_name) ||
      first.find(std::string{separator, ' '}) != std::string_view::npos)
    return false;

  int rows = 0;
  for (std::size_t begin = first.size() + 1, end = begin; end < text.size() && rows < kRowsCompared; begin = ++end) {
    for (bool in_quotes = false; end < text.size() && (in_quotes || text[end] != '\n'); ++end)
      in_quotes ^= text[end] == '"';
    if (begin == end) continue;
    const bool may_be_cut = end == text.size();  // The text is only the file's start.
    const std::size_t cells = split_header(text.substr(begin, end - begin), separator).size();
    if (cells != columns) return may_be_cut && rows > 0;
    ++rows;
  }
  return rows > 0;
}

class TableRecords {
 public:
  TableRecords(TextStream& stream, const TableHeader& header)
      : stream_(&stream),
        separator_(header.separator),
        header_(std::make_shared<const std::vector<std::string>>(header.names)),
        named_(std::find_if_not(header.names.rbegin(), header.names.rend(), is_blank).base() - header.names.begin()) {}

  std::optional<Record> operator()() {
    while (stream_->reaches(0)) {
      std::vector<std::string> cells = read_cells();
      const std::int64_t line = stream_->line();
      const bool is_row = !std::ranges::all_of(cells, is_blank) && !repeats_header(cells);
      if (is_row) fit_to_header(cells);
      stream_->skip(std::exchange(next_, 0));
      if (is_row) return Record{.line = line, .content = Cells{.header = header_, .values = std::move(cells)}};
    }
    return std::nullopt;
  }

 private:
  std::vector<std::string> read_cells() {
    std::vector<std::string> cells;
    for (bool is_last = false; !is_last; ++next_) {
      if (cells.size() == kMaxColumns) stream_->reject(fmt::format("the row has more than {} cells", kMaxColumns));
      std::optional<std::string> quoted = is_at('"') ? read_quoted() : std::nullopt;
      cells.push_back(quoted ? *std::move(quoted) : read_plain());
      is_last = !stream_->reaches(next_) || is_at('\n');
    }
    return cells;
  }

  bool is_at(char c) { return stream_->reaches(next_) && stream_->text()[next_] == c; }
  bool is_at_end_of_cell() { return !stream_->reaches(next_) || is_at(separator_) || is_at('\n'); }

  /// Moves on to the next `a` or `b`, or to the file's end, and returns what lies before it.
  std::string_view read_until(char a, char b) {
    const std::size_t begin = next_;
    while (stream_->reaches(next_)) {
      const std::string_view text = stream_->text();
      while (next_ < text.size() && text[next_] != a && text[next_] != b) ++next_;
      if (next_ < text.size()) break;
    }
    return stream_->text().substr(begin, next_ - begin);
  }

  std::string read_plain() { return std::string(read_until(separator_, '\n')); }

  /// Nothing for a cell that only starts with a quotation. That is told apart where cells are seldom quoted.
  std::optional<std::string> read_quoted() {
    const std::size_t begin = next_++;
    std::string cell;
    for (;; cell += '"', ++next_) {
      cell += read_until('"', '"');
      if (!is_at('"')) stream_->reject("a quote in this row is never closed");
      ++next_;
      if (!is_at('"')) break;
    }
    if (is_at_end_of_cell()) return cell;
    if ((separator_ != '\t' && separator_ != kOneColumn) || cell.find_first_of("\t\n") != std::string::npos)
      stream_->reject(R"(text follows the quote that closes a cell; a quote inside a quoted cell is written "")");
    next_ = begin;
    return std::nullopt;
  }

  /// As it does in files that were joined with cat.
  bool repeats_header(const std::vector<std::string>& cells) const {
    return cells.size() > 1 && std::ranges::equal(cells, *header_, {}, name_in);
  }

  void fit_to_header(std::vector<std::string>& cells) const {
    while (cells.size() > header_->size() && is_blank(cells.back())) cells.pop_back();
    // Spreadsheets pad a header with nameless columns, and an unquoted separator would push text into those.
    if (std::ssize(cells) > named_ && !std::all_of(cells.begin() + named_, cells.end(), is_blank))
      stream_->reject(fmt::format("the row has {} cells, but the header names {}; put a cell that holds {} in quotes",
                                  cells.size(), named_,
                                  separator_ == '\t' ? "a tab" : fmt::format("'{}'", separator_)));
  }

  TextStream* stream_;
  char separator_;
  std::shared_ptr<const std::vector<std::string>> header_;
  std::ptrdiff_t named_;  ///< The columns up to the last that has a name.
  std::size_t next_ = 0;  ///< Within the stream's text, which starts at the row.
};

}  // namespace

std::optional<TableHeader> find_header(std::string_view text, const HeaderTest& is_header) {
  std::size_t begin = 0;
  for (int above = 0; above <= kMostLinesAboveHeader && begin < text.size(); ++above) {
    if (auto header = header_at(text, begin, is_header)) return past_title(*std::move(header), text, is_header);
    begin = end_of_line(text, begin) + 1;
  }
  return std::nullopt;
}

bool starts_like_table(std::string_view text) {
  return std::ranges::any_of(kSeparators, [&](char separator) { return has_columns(text, separator); });
}

NextRecord table_records(TextStream& stream, const TableHeader& header) {
  const std::size_t length = header.end - header.begin;
  if (stream.line_length() != length) stream.reject("the header does not end within the file's first 32 KiB");
  std::set<std::string_view> seen;
  for (const std::string& name : header.names) {
    if (!name.empty() && !seen.insert(name).second)
      stream.reject(fmt::format("two columns are named '{}'; rename one", name));
  }
  stream.skip(length + 1);
  return TableRecords(stream, header);
}

}  // namespace fp8train::data
