// UTF-8 and the few character properties that tokenizers need.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace fp8train::text {

struct Character {
  char32_t code = 0;
  /// Its bytes in UTF-8.
  std::size_t size = 0;
};

/// Drops a leading UTF-8 byte order mark.
std::string_view without_bom(std::string_view bytes);

/// The length of the longest prefix that is well-formed UTF-8.
std::size_t valid_utf8_prefix(std::string_view bytes);

/// The length of the suffix that begins a character without ending it: 0 to 3.
std::size_t incomplete_utf8_suffix(std::string_view bytes);

/// Replaces each maximal ill-formed sequence with U+FFFD, as the Unicode standard recommends.
std::string replace_invalid_utf8(std::string_view bytes);

/// These three take well-formed text. An empty one has the character {0, 0}.
Character first_character(std::string_view text);
Character last_character(std::string_view text);
std::string to_nfc(std::string_view text);

/// `code` must be a valid code point.
void append_utf8(std::string& text, char32_t code);

/// Unicode's White_Space property.
bool is_white_space(char32_t code);
/// An accent or another mark that belongs to the character before it.
bool is_mark(char32_t code);
/// Unicode's \w: letters, marks, digits and connectors.
bool is_word_character(char32_t code);

}  // namespace fp8train::text
