#include "core/printable.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>

#include "fp8train/error.hpp"

namespace fp8train {
namespace {

bool steers_terminal(utf8proc_int32_t code) {
  const bool sets_direction = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return sets_direction || utf8proc_category(code) == UTF8PROC_CATEGORY_CC;
}

std::string escape(utf8proc_int32_t code) {
  constexpr utf8proc_int32_t kFirstBeyondAscii = 0x80;
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  return code < kFirstBeyondAscii ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
}

}  // namespace

std::string printable(std::string_view text, LineBreaks line_breaks) {
  std::string result;
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &code);
    const bool spared = line_breaks == LineBreaks::Keep && (code == '\n' || code == '\t');
    if (length < 1) {
      result += fmt::format("\\x{:02x}", bytes[0]);
    } else if (steers_terminal(code) && !spared) {
      result += escape(code);
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
  }
  return result;
}

Error::Error(const std::string& message) : std::runtime_error(printable(message, LineBreaks::Keep)) {}

}  // namespace fp8train
