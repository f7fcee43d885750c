// Text files in any encoding, decoded to UTF-8 whose lines end in LF.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace fp8train {

/// Whether iconv can decode the encoding of this name. `iconv -l` lists them.
bool is_known_encoding(const std::string& name);

/// Decodes a file piece by piece; the result does not depend on where the pieces divide. CRLF and CR become LF.
///
/// A byte order mark decides the encoding, since it describes this file while a setting covers many. Nothing is
/// guessed. A fault is an InputError, "name:line: cause; advice". It is thrown one call late, so that the caller first
/// sees all the text before it.
class TextDecoder {
 public:
  /// `encoding` is that of a file without a mark, or empty for UTF-8. `advice` ends the error for such a file.
  explicit TextDecoder(std::string name, std::string encoding = "", std::string advice = "save the file as UTF-8");

  /// The text that these bytes complete. It never ends inside a character.
  std::string push(std::string_view bytes);
  /// What was held back. Call it until it returns nothing.
  std::string finish() { return decode(/*at_end=*/true); }

 private:
  std::string decode(bool at_end);
  void open_converter();
  /// Appends decoded text with its line ends normalised, up to the first character that text cannot hold.
  void append(std::string_view decoded, std::string& text);
  void set_fault(std::string_view cause);

  std::string name_;
  std::string encoding_;
  std::string advice_;
  std::shared_ptr<void> converter_;  ///< An iconv_t, once enough bytes have come to look for a mark.
  std::string pending_;
  std::optional<std::string> fault_;
  std::int64_t line_ = 1;
  bool after_return_ = false;
};

/// An entire file in UTF-8, or in what its byte order mark says.
std::string decode_text(std::string_view bytes, std::string name);

}  // namespace fp8train
