// Plain text files.
#include "data/records.hpp"
#include "io/ascii.hpp"

namespace fp8train::data {
namespace {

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
