// Strangers' text, made safe to show.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fp8train {

enum class LineBreaks : std::uint8_t { Escape, Keep };

/// Shows as escapes whatever could steer a terminal: control characters, changes of text direction, and bytes that are
/// not UTF-8. LineBreaks::Keep spares newlines and tabs.
std::string printable(std::string_view text, LineBreaks line_breaks = LineBreaks::Escape);

}  // namespace fp8train
