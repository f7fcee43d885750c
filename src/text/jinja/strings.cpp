#include "text/jinja/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "io/ascii.hpp"
#include "text/jinja/limits.hpp"
#include "text/unicode.hpp"

namespace fp8train::jinja {
namespace {

Mark clamped(const Mark& mark, std::size_t begin, std::size_t end) {
  return {std::clamp(mark.begin, begin, end) - begin, std::clamp(mark.end, begin, end) - begin, mark.origin};
}

using text::Character;
using text::first_character;
using text::last_character;

bool starts_character(char byte) { return !ascii::is_continuation(byte); }

bool is_stripped(std::string_view character, char32_t code, std::optional<std::string_view> characters) {
  spend(1);
  return characters ? search(*characters, character) != kNowhere : is_space(code);
}

bool is_line_break(char32_t code) {
  return std::u32string_view(U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029").find(code) != kNowhere;
}

/// The first or last separator in `text`, or else its first or last run of white space.
std::optional<std::string_view> find_cut(std::string_view text, std::optional<std::string_view> separator, Side from) {
  if (separator) {
    const std::size_t at = from == Side::kStart ? search(text, *separator) : search_last(text, *separator);
    return at == kNowhere ? std::nullopt : std::optional(text.substr(at, separator->size()));
  }
  while (!text.empty()) {
    const std::size_t run = text.size() - (from == Side::kStart ? strip_start(text) : strip_end(text)).size();
    if (run > 0) return from == Side::kStart ? text.substr(0, run) : text.substr(text.size() - run);
    from == Side::kStart ? text.remove_prefix(first_character(text).size)
                         : text.remove_suffix(last_character(text).size);
  }
  return std::nullopt;
}

bool is_cased(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return UTF8PROC_CATEGORY_LU <= category && category <= UTF8PROC_CATEGORY_LT;
}

template <utf8proc_int32_t (*Map)(utf8proc_int32_t)>
std::string change_case(std::string_view text) {
  constexpr utf8proc_int32_t kDottedI = 0x130;
  constexpr utf8proc_int32_t kCapitalSigma = 0x3a3;
  spend(text.size());
  std::string result;
  for (Character c; (c = first_character(text)).size > 0; text.remove_prefix(c.size)) {
    const auto code = static_cast<utf8proc_int32_t>(c.code);
    std::array<utf8proc_int32_t, 4> folded{};
    const bool is_special = Map == utf8proc_tolower ? code == kDottedI || code == kCapitalSigma
                                                    : utf8proc_decompose_char(code, folded.data(), folded.size(),
                                                                              UTF8PROC_CASEFOLD, nullptr) > 1;
    if (is_special) refuse("changing the case of '{}' is not supported", text.substr(0, c.size));
    append_character(result, static_cast<char32_t>(Map(code)));
  }
  return result;
}

}  // namespace

void Text::append(std::string_view bytes) {
  spend_bytes(bytes.size());
  bytes_ += bytes;
}

void Text::append(const Text& text) {
  spend(text.marks_.size());
  for (const Mark& mark : text.marks_) {
    const Mark moved{mark.begin + size(), mark.end + size(), mark.origin};
    if (!marks_.empty() && marks_.back().origin == moved.origin && marks_.back().end == moved.begin) {
      marks_.back().end = moved.end;
    } else {
      marks_.push_back(moved);
    }
  }
  append(text.bytes_);
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  spend(marks_.size());
  Text part(std::string_view(bytes_).substr(begin, end - begin));
  for (const Mark& mark : marks_) {
    const bool either_empty = begin == end || mark.begin == mark.end;
    if (either_empty ? mark.begin <= end && begin <= mark.end : mark.begin < end && begin < mark.end)
      part.marks_.push_back(clamped(mark, begin, end));
  }
  return part;
}

Text Text::trimmed(std::size_t begin, std::size_t end) const {
  spend(marks_.size());
  Text part(std::string_view(bytes_).substr(begin, end - begin));
  for (const Mark& mark : marks_) part.marks_.push_back(clamped(mark, begin, end));
  return part;
}

Text Text::mapped(std::string (*change)(std::string_view)) const {
  spend(marks_.size());
  spend_bytes(size());
  std::map<std::size_t, std::size_t> edges{{size(), 0}};
  for (const Mark& mark : marks_) edges.insert({{mark.begin, 0}, {mark.end, 0}});

  Text result;
  std::size_t done = 0;
  for (auto& [before, after] : edges) {
    result.append(change(std::string_view(bytes_).substr(done, before - done)));
    done = before;
    after = result.size();
  }
  for (const Mark& mark : marks_) result.marks_.push_back({edges[mark.begin], edges[mark.end], mark.origin});
  return result;
}

std::vector<std::size_t> character_offsets(std::string_view text) {
  spend_bytes(text.size() * sizeof(std::size_t));
  std::vector<std::size_t> offsets;
  for (std::size_t i = 0; i < text.size(); ++i)
    if (starts_character(text[i])) offsets.push_back(i);
  offsets.push_back(text.size());
  return offsets;
}

std::size_t count_characters(std::string_view text) {
  spend_bytes(text.size());
  return static_cast<std::size_t>(std::count_if(text.begin(), text.end(), starts_character));
}

void append_character(std::string& text, char32_t code) {
  if (!utf8proc_codepoint_valid(static_cast<utf8proc_int32_t>(code)))
    refuse("U+{:04X} is not a character", static_cast<std::uint32_t>(code));
  text::append_utf8(text, code);
}

std::size_t search(std::string_view text, std::string_view part, std::size_t from) {
  if (from > text.size() || part.size() > text.size() - from) return kNowhere;
  if (part.empty()) return from;
  const auto* found =
      static_cast<const char*>(memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const std::size_t at = found == nullptr ? kNowhere : static_cast<std::size_t>(found - text.data());
  spend_bytes(std::min(at, text.size()) - from + part.size());
  return at;
}

std::size_t search_last(std::string_view text, std::string_view part) {
  if (part.empty()) return text.size();
  for (; text.size() >= part.size(); text.remove_suffix(1)) {
    spend_bytes(text.back() == part.back() ? part.size() : 0);
    if (text.ends_with(part)) return text.size() - part.size();
  }
  return kNowhere;
}

bool is_space(char32_t code) { return (0x1c <= code && code <= 0x1f) || text::is_white_space(code); }

std::string_view strip_start(std::string_view text, std::optional<std::string_view> characters) {
  for (Character c; (c = first_character(text)).size > 0 && is_stripped(text.substr(0, c.size), c.code, characters);)
    text.remove_prefix(c.size);
  return text;
}

std::string_view strip_end(std::string_view text, std::optional<std::string_view> characters) {
  for (Character c;
       (c = last_character(text)).size > 0 && is_stripped(text.substr(text.size() - c.size), c.code, characters);)
    text.remove_suffix(c.size);
  return text;
}

Text strip(const Text& text, Side side, std::optional<std::string_view> characters) {
  std::string_view rest = text.str();
  if (side != Side::kEnd) rest = strip_start(rest, characters);
  const std::size_t begin = text.size() - rest.size();
  if (side != Side::kStart) rest = strip_end(rest, characters);
  return text.trimmed(begin, begin + rest.size());
}

std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, std::int64_t limit, Side from) {
  if (separator && separator->empty()) refuse("a string cannot be split at an empty separator");
  std::string_view rest = text.str();
  if (!separator) rest = from == Side::kStart ? strip_start(rest) : strip_end(rest);

  std::vector<Text> parts;
  const auto add = [&](std::string_view part) {
    const auto begin = static_cast<std::size_t>(part.data() - text.str().data());
    if (separator || !part.empty()) parts.push_back(text.slice(begin, begin + part.size()));
  };
  for (; limit != 0; limit -= limit > 0 ? 1 : 0) {
    const auto cut = find_cut(rest, separator, from);
    if (!cut) break;
    const std::string_view before = rest.substr(0, static_cast<std::size_t>(cut->data() - rest.data()));
    const std::string_view after = rest.substr(before.size() + cut->size());
    add(from == Side::kStart ? before : after);
    rest = from == Side::kStart ? after : before;
  }
  add(rest);
  if (from == Side::kEnd) std::reverse(parts.begin(), parts.end());
  return parts;
}

std::vector<Text> split_lines(const Text& text, bool keep_ends) {
  spend(text.size());
  const std::string_view bytes = text.str();
  std::vector<Text> lines;
  std::size_t start = 0;
  for (std::size_t at = 0, next = 0; at < bytes.size(); at = next) {
    const Character c = first_character(bytes.substr(at));
    next = at + (bytes.substr(at).starts_with("\r\n") ? 2 : c.size);
    if (is_line_break(c.code)) lines.push_back(text.slice(std::exchange(start, next), keep_ends ? next : at));
  }
  if (start < bytes.size()) lines.push_back(text.slice(start, bytes.size()));
  return lines;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, std::int64_t limit) {
  Text result;
  std::size_t done = 0;
  for (std::size_t from = 0; limit != 0; limit -= limit > 0 ? 1 : 0) {
    const std::size_t at = search(text.str(), old, from);
    if (at == kNowhere) break;
    result.append(text.slice(done, at));
    result.append(replacement);
    done = at + old.size();
    // An empty string is found before each character, and at the end.
    from = done +
           (old.empty() ? std::max<std::size_t>(first_character(std::string_view(text.str()).substr(at)).size, 1) : 0);
  }
  result.append(text.slice(done, text.size()));
  return result;
}

Text to_lower(const Text& text) { return text.mapped(change_case<utf8proc_tolower>); }
Text to_upper(const Text& text) { return text.mapped(change_case<utf8proc_toupper>); }

Text capitalize(const Text& text) {
  const std::size_t first = first_character(text.str()).size;
  Text result = text.slice(0, first).mapped(change_case<utf8proc_totitle>);
  result.append(to_lower(text.slice(first, text.size())));
  return result;
}

Text to_title(const Text& text, Words words) {
  spend(text.size());
  Text result;
  std::size_t start = 0;
  for (std::size_t end = 0; end < text.size();) {
    const Character c = first_character(std::string_view(text.str()).substr(end));
    end += c.size;
    const bool ends_word = words == Words::kPython
                               ? !is_cased(c.code)
                               : is_space(c.code) || std::u32string_view(U"-({[<").find(c.code) != kNowhere;
    if (ends_word) result.append(capitalize(text.slice(std::exchange(start, end), end)));
  }
  result.append(capitalize(text.slice(start, text.size())));
  return result;
}

Text escape_html(const Text& text) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kEntities{
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}};
  Text result = text.slice(0, text.size());
  for (const auto& [character, entity] : kEntities) result = replace(result, character, Text(entity), -1);
  return result;
}

}  // namespace fp8train::jinja
