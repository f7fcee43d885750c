#include "text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "core/check.hpp"
#include "io/ascii.hpp"

namespace fp8train::text {
namespace {

constexpr std::size_t kLongestCharacter = 4;
constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

constexpr bool within(char32_t value, char32_t first, char32_t last) { return first <= value && value <= last; }
constexpr char32_t byte_at(std::string_view bytes, std::size_t i) { return static_cast<unsigned char>(bytes[i]); }

/// The character that starts a text: how many bytes it needs, and how many of them are there and well-formed.
struct Scan {
  std::size_t needed;
  std::size_t found;

  bool complete() const { return found == needed; }
};

Scan scan_character(std::string_view bytes) {
  const char32_t lead = byte_at(bytes, 0);
  if (lead < 0x80) return {.needed = 1, .found = 1};
  if (!within(lead, 0xC2, 0xF4)) return {.needed = 1, .found = 0};

  Scan scan{.needed = lead < 0xE0 ? 2U : lead < 0xF0 ? 3U : 4U, .found = 1};
  // A narrower range for the second byte rules out overlong forms, surrogates and codes above U+10FFFF.
  const char32_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const char32_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (bytes.size() < 2 || !within(byte_at(bytes, 1), lowest, highest)) return scan;
  while (scan.found < std::min(scan.needed, bytes.size()) && ascii::is_continuation(bytes[scan.found])) ++scan.found;
  return scan;
}

const utf8proc_uint8_t* as_bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// The canonical decomposition. utf8proc's own orders marks by swapping, which is quadratic in a long run of them.
std::vector<utf8proc_int32_t> decompose(std::string_view text) {
  constexpr utf8proc_ssize_t kLongestDecomposition = 4;
  std::vector<utf8proc_int32_t> codes;
  codes.reserve(text.size());
  while (!text.empty()) {
    const Character character = first_character(text);
    text.remove_prefix(character.size);
    utf8proc_int32_t parts[kLongestDecomposition];
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character.code), parts,
                                                           kLongestDecomposition, UTF8PROC_DECOMPOSE, nullptr);
    if (count < 0 || count > kLongestDecomposition) {
      fail<Error>("utf8proc cannot decompose U+{:04X}", static_cast<std::uint32_t>(character.code));
    }
    codes.insert(codes.end(), parts, parts + count);
  }

  const auto is_mark = [](utf8proc_int32_t code) { return combining_class(code) != 0; };
  for (auto first = codes.begin(); (first = std::find_if(first, codes.end(), is_mark)) != codes.end();) {
    const auto last = std::find_if_not(first, codes.end(), is_mark);
    std::stable_sort(first, last, [](auto a, auto b) { return combining_class(a) < combining_class(b); });
    first = last;
  }
  return codes;
}

}  // namespace

std::string_view without_bom(std::string_view bytes) {
  return bytes.starts_with(kByteOrderMark) ? bytes.substr(kByteOrderMark.size()) : bytes;
}

std::size_t valid_utf8_prefix(std::string_view bytes) {
  std::size_t size = 0;
  while (size < bytes.size()) {
    const Scan scan = scan_character(bytes.substr(size));
    if (!scan.complete()) break;
    size += scan.found;
  }
  return size;
}

std::size_t incomplete_utf8_suffix(std::string_view bytes) {
  for (std::size_t size = 1; size < kLongestCharacter && size <= bytes.size(); ++size) {
    const Scan scan = scan_character(bytes.substr(bytes.size() - size));
    if (scan.found == size && !scan.complete()) return size;
  }
  return 0;
}

std::string replace_invalid_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const Scan scan = scan_character(bytes);
    text += scan.complete() ? bytes.substr(0, scan.found) : kReplacementCharacter;
    bytes.remove_prefix(std::max<std::size_t>(scan.found, 1));
  }
  return text;
}

Character first_character(std::string_view text) {
  if (text.empty()) return {};
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(as_bytes(text), static_cast<utf8proc_ssize_t>(text.size()), &code);
  if (size < 0) fail<UsageError>("first_character: the text is not UTF-8");
  return {.code = static_cast<char32_t>(code), .size = static_cast<std::size_t>(size)};
}

Character last_character(std::string_view text) {
  if (text.empty()) return {};
  std::size_t start = text.size() - 1;
  while (start > 0 && ascii::is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

std::string to_nfc(std::string_view text) {
  const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
  if (std::all_of(text.begin(), text.end(), is_ascii)) return std::string(text);

  std::vector<utf8proc_int32_t> codes = decompose(text);
  const auto count = static_cast<utf8proc_ssize_t>(codes.size());
  codes.push_back(0);  // utf8proc encodes in place, and ends with a NUL.
  const utf8proc_ssize_t size =
      utf8proc_reencode(codes.data(), count, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  if (size < 0) fail<Error>("utf8proc cannot normalise a text: {}", utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(codes.data()), static_cast<std::size_t>(size)};
}

void append_utf8(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, kLongestCharacter> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data()));
}

bool is_white_space(char32_t code) {
  constexpr char32_t kNextLine = 0x85;
  const utf8proc_category_t category = category_of(code);
  return within(code, '\t', '\r') || code == kNextLine || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

bool is_mark(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return UTF8PROC_CATEGORY_MN <= category && category <= UTF8PROC_CATEGORY_ME;
}

bool is_word_character(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  const bool letter_mark_or_digit = UTF8PROC_CATEGORY_LU <= category && category <= UTF8PROC_CATEGORY_NL;
  const bool joiner = within(code, 0x200C, 0x200D);
  const bool enclosed_letter = within(code, 0x24B6, 0x24E9) || within(code, 0x1F130, 0x1F149) ||
                               within(code, 0x1F150, 0x1F169) || within(code, 0x1F170, 0x1F189);
  return letter_mark_or_digit || category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

}  // namespace fp8train::text
