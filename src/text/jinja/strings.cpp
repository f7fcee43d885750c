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

bool is_line_break(char32_t code) {
  return std::u32string_view(U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029").find(code) != kNowhere;
}

/// The first or last separator in `text`, or else its first or last run of white space.
std::optional<std::string_view> find_cut(Budget& budget, std::string_view text,
                                         std::optional<std::string_view> separator, Side from) {
  if (separator) {
    const std::size_t at =
        from == Side::kStart ? search(budget, text, *separator) : search_last(budget, text, *separator);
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

template <utf8proc_int32_t (*Map)(utf8proc_int32_t)>
Text with_case(Budget& budget, const Text& text) {
  budget.spend(text.size());
  return text.mapped(budget, change_case<Map>);
}

}  // namespace

void Text::append(Budget& budget, std::string_view bytes) {
  budget.spend_bytes(bytes.size());
  bytes_ += bytes;
}

void Text::append(Budget& budget, const Text& text) {
  budget.spend(text.marks_.size());
  for (const Mark& mark : text.marks_) {
    const Mark moved{mark.begin + size(), mark.end + size(), mark.origin};
    if (!marks_.empty() && marks_.back().origin == moved.origin && marks_.back().end == moved.begin) {
      marks_.back().end = moved.end;
    } else {
      marks_.push_back(moved);
    }
  }
  append(budget, text.bytes_);
}

Text Text::slice(Budget& budget, std::size_t begin, std::size_t end) const {
  budget.spend(kAllocationSteps + marks_.size());
  budget.spend_bytes(end - begin);
  Text part(std::string_view(bytes_).substr(begin, end - begin));
  for (const Mark& mark : marks_) {
    const bool either_empty = begin == end || mark.begin == mark.end;
    if (either_empty ? mark.begin <= end && begin <= mark.end : mark.begin < end && begin < mark.end)
      part.marks_.push_back(clamped(mark, begin, end));
  }
  return part;
}

Text Text::trimmed(Budget& budget, std::size_t begin, std::size_t end) const {
  budget.spend(kAllocationSteps + marks_.size());
  budget.spend_bytes(end - begin);
  Text part(std::string_view(bytes_).substr(begin, end - begin));
  for (const Mark& mark : marks_) part.marks_.push_back(clamped(mark, begin, end));
  return part;
}

Text Text::mapped(Budget& budget, std::string (*change)(std::string_view)) const {
  budget.spend(marks_.size());
  budget.spend_bytes(size());
  std::map<std::size_t, std::size_t> edges{{size(), 0}};
  for (const Mark& mark : marks_) edges.insert({{mark.begin, 0}, {mark.end, 0}});

  Text result;
  std::size_t done = 0;
  for (auto& [before, after] : edges) {
    result.append(budget, change(std::string_view(bytes_).substr(done, before - done)));
    done = before;
    after = result.size();
  }
  for (const Mark& mark : marks_) result.marks_.push_back({edges[mark.begin], edges[mark.end], mark.origin});
  return result;
}

std::vector<std::size_t> character_offsets(Budget& budget, std::string_view text) {
  budget.spend_bytes(text.size() * sizeof(std::size_t));
  std::vector<std::size_t> offsets;
  for (std::size_t i = 0; i < text.size(); ++i)
    if (starts_character(text[i])) offsets.push_back(i);
  offsets.push_back(text.size());
  return offsets;
}

std::size_t count_characters(Budget& budget, std::string_view text) {
  budget.spend_bytes(text.size());
  return static_cast<std::size_t>(std::count_if(text.begin(), text.end(), starts_character));
}

void append_character(std::string& text, char32_t code) {
  if (!utf8proc_codepoint_valid(static_cast<utf8proc_int32_t>(code)))
    refuse("U+{:04X} is not a character", static_cast<std::uint32_t>(code));
  text::append_utf8(text, code);
}

std::size_t find_linear(std::string_view text, std::string_view part, std::size_t from) {
  if (from > text.size() || part.size() > text.size() - from) return kNowhere;
  if (part.empty()) return from;
  const auto* found =
      static_cast<const char*>(memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  return found == nullptr ? kNowhere : static_cast<std::size_t>(found - text.data());
}

std::size_t search(Budget& budget, std::string_view text, std::string_view part, std::size_t from) {
  const std::size_t at = find_linear(text, part, from);
  if (from + part.size() <= text.size()) budget.spend_bytes(std::min(at, text.size()) - from + part.size());
  return at;
}

std::size_t search_last(Budget& budget, std::string_view text, std::string_view part) {
  if (part.empty()) return text.size();
  for (; text.size() >= part.size(); text.remove_suffix(1)) {
    budget.spend_bytes(text.back() == part.back() ? part.size() : 0);
    if (text.ends_with(part)) return text.size() - part.size();
  }
  return kNowhere;
}

bool is_space(char32_t code) { return (0x1c <= code && code <= 0x1f) || text::is_white_space(code); }

std::string_view strip_start(std::string_view text) {
  for (Character c; is_space((c = first_character(text)).code);) text.remove_prefix(c.size);
  return text;
}

std::string_view strip_end(std::string_view text) {
  for (Character c; is_space((c = last_character(text)).code);) text.remove_suffix(c.size);
  return text;
}

Text strip(Budget& budget, const Text& text, Side side, std::optional<std::string_view> characters) {
  std::string_view rest = text.str();
  const auto is_stripped = [&](Character c, std::size_t at) {
    budget.spend(1);
    return characters ? search(budget, *characters, rest.substr(at, c.size)) != kNowhere : is_space(c.code);
  };
  for (Character c; side != Side::kEnd && (c = first_character(rest)).size > 0 && is_stripped(c, 0);)
    rest.remove_prefix(c.size);
  const std::size_t begin = text.size() - rest.size();
  for (Character c;
       side != Side::kStart && (c = last_character(rest)).size > 0 && is_stripped(c, rest.size() - c.size);)
    rest.remove_suffix(c.size);
  return text.trimmed(budget, begin, begin + rest.size());
}

std::vector<Text> split(Budget& budget, const Text& text, std::optional<std::string_view> separator, std::int64_t limit,
                        Side from) {
  if (separator && separator->empty()) refuse("a string cannot be split at an empty separator");
  std::string_view rest = text.str();
  if (!separator) budget.spend(rest.size());
  if (!separator) rest = from == Side::kStart ? strip_start(rest) : strip_end(rest);

  std::vector<Text> parts;
  const auto keep = [&](std::string_view part) {
    const auto begin = static_cast<std::size_t>(part.data() - text.str().data());
    if (separator || !part.empty()) parts.push_back(text.slice(budget, begin, begin + part.size()));
  };
  for (; limit != 0; limit -= limit > 0 ? 1 : 0) {
    const auto cut = find_cut(budget, rest, separator, from);
    if (!cut) break;
    const std::string_view before = rest.substr(0, static_cast<std::size_t>(cut->data() - rest.data()));
    const std::string_view after = rest.substr(before.size() + cut->size());
    keep(from == Side::kStart ? before : after);
    rest = from == Side::kStart ? after : before;
  }
  keep(rest);
  if (from == Side::kEnd) std::reverse(parts.begin(), parts.end());
  return parts;
}

std::vector<Text> split_lines(Budget& budget, const Text& text, bool keep_ends) {
  budget.spend(text.size());
  const std::string_view bytes = text.str();
  std::vector<Text> lines;
  std::size_t start = 0;
  for (std::size_t at = 0, next = 0; at < bytes.size(); at = next) {
    const Character c = first_character(bytes.substr(at));
    next = at + (bytes.substr(at).starts_with("\r\n") ? 2 : c.size);
    if (is_line_break(c.code)) lines.push_back(text.slice(budget, std::exchange(start, next), keep_ends ? next : at));
  }
  if (start < bytes.size()) lines.push_back(text.slice(budget, start, bytes.size()));
  return lines;
}

Text replace(Budget& budget, const Text& text, std::string_view old, const Text& replacement, std::int64_t limit) {
  Text result;
  std::size_t done = 0;
  for (std::size_t from = 0; limit != 0; limit -= limit > 0 ? 1 : 0) {
    const std::size_t at = search(budget, text.str(), old, from);
    if (at == kNowhere) break;
    result.append(budget, text.slice(budget, done, at));
    result.append(budget, replacement);
    done = at + old.size();
    // An empty string is found before each character, and at the end.
    from = done +
           (old.empty() ? std::max<std::size_t>(first_character(std::string_view(text.str()).substr(at)).size, 1) : 0);
  }
  result.append(budget, text.slice(budget, done, text.size()));
  return result;
}

Text to_lower(Budget& budget, const Text& text) { return with_case<utf8proc_tolower>(budget, text); }
Text to_upper(Budget& budget, const Text& text) { return with_case<utf8proc_toupper>(budget, text); }

Text capitalize(Budget& budget, const Text& text) {
  const std::size_t first = first_character(text.str()).size;
  Text result = with_case<utf8proc_totitle>(budget, text.slice(budget, 0, first));
  result.append(budget, to_lower(budget, text.slice(budget, first, text.size())));
  return result;
}

Text to_title(Budget& budget, const Text& text, Words words) {
  budget.spend(text.size());
  Text result;
  std::size_t start = 0;
  for (std::size_t end = 0; end < text.size();) {
    const Character c = first_character(std::string_view(text.str()).substr(end));
    end += c.size;
    const bool ends_word = words == Words::kPython
                               ? !is_cased(c.code)
                               : is_space(c.code) || std::u32string_view(U"-({[<").find(c.code) != kNowhere;
    if (ends_word) result.append(budget, capitalize(budget, text.slice(budget, std::exchange(start, end), end)));
  }
  result.append(budget, capitalize(budget, text.slice(budget, start, text.size())));
  return result;
}

Text escape_html(Budget& budget, const Text& text) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kEntities{
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}};
  Text result = text.slice(budget, 0, text.size());
  for (const auto& [character, entity] : kEntities) result = replace(budget, result, character, Text(entity), -1);
  return result;
}

}  // namespace fp8train::jinja
