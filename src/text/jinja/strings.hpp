// Python's operations on strings, which count characters and not bytes. They keep the marks of their inputs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/limits.hpp"

namespace fp8train::jinja {

/// The origin of what stands between {% generation %} and {% endgeneration %}. Callers number theirs from 0.
inline constexpr int kGenerationOrigin = -1;

/// Bytes that came from `origin`. An empty string leaves an empty mark, so that its place is known too.
struct Mark {
  std::size_t begin = 0;
  std::size_t end = 0;
  int origin = 0;
};

/// Well-formed UTF-8 that records where its parts came from. Bytes without a mark are the template's own.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes) : bytes_(bytes) {}

  const std::string& str() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  /// Those of callers' origins are in order.
  const std::vector<Mark>& marks() const { return marks_; }

  void append(Budget& budget, std::string_view bytes);
  void append(Budget& budget, const Text& text);
  /// Marks the bytes from `begin` on.
  void mark_from(std::size_t begin, int origin) { marks_.push_back({begin, size(), origin}); }

  /// Some bytes, with the marks that lie in them.
  Text slice(Budget& budget, std::size_t begin, std::size_t end) const;
  /// The same, but the marks of what is cut off stay, empty, at the edges.
  Text trimmed(Budget& budget, std::size_t begin, std::size_t end) const;
  /// Replaces each part between the edges of marks with `change(part)`, which must treat characters one by one.
  Text mapped(Budget& budget, std::string (*change)(std::string_view)) const;

 private:
  std::string bytes_;
  std::vector<Mark> marks_;
};

inline constexpr std::size_t kNowhere = std::string_view::npos;

/// Where each character starts, and then the size.
std::vector<std::size_t> character_offsets(Budget& budget, std::string_view text);
std::size_t count_characters(Budget& budget, std::string_view text);
void append_character(std::string& text, char32_t code);
/// As string_view::find, in linear time.
std::size_t find_linear(std::string_view text, std::string_view part, std::size_t from = 0);
/// These two spend a step for each 16 bytes that they search.
std::size_t search(Budget& budget, std::string_view text, std::string_view part, std::size_t from = 0);
std::size_t search_last(Budget& budget, std::string_view text, std::string_view part);

/// Python's isspace, which has four characters more than Unicode's.
bool is_space(char32_t code);
/// Without the white space at that end.
std::string_view strip_start(std::string_view text);
std::string_view strip_end(std::string_view text);

enum class Side { kStart, kEnd, kBoth };
/// Without the given characters, or else white space, at that side.
Text strip(Budget& budget, const Text& text, Side side, std::optional<std::string_view> characters);

/// Cuts at `separator`, or else at runs of white space, at most `limit` times unless that is negative.
std::vector<Text> split(Budget& budget, const Text& text, std::optional<std::string_view> separator, std::int64_t limit,
                        Side from);
std::vector<Text> split_lines(Budget& budget, const Text& text, bool keep_ends);
Text replace(Budget& budget, const Text& text, std::string_view old, const Text& replacement, std::int64_t limit);

/// Each refuses the few letters whose case depends on their neighbours or changes their number.
Text to_lower(Budget& budget, const Text& text);
Text to_upper(Budget& budget, const Text& text);
Text capitalize(Budget& budget, const Text& text);
/// Capitalises each word. Jinja's filter and Python's method disagree on where one starts.
enum class Words { kJinja, kPython };
Text to_title(Budget& budget, const Text& text, Words words);

Text escape_html(Budget& budget, const Text& text);

}  // namespace fp8train::jinja
