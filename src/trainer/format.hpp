// Quantities as messages give them.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace fp8train::trainer {

/// "1 step" or "2 steps".
inline std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// "762 B" or "352.8 MB".
inline std::string byte_size(std::int64_t bytes) {
  constexpr double kThousand = 1000;
  auto size = static_cast<double>(bytes);
  if (size < kThousand) return fmt::format("{} B", bytes);
  for (const char* unit : {"kB", "MB", "GB"}) {
    size /= kThousand;
    if (size < kThousand) return fmt::format("{:.1f} {}", size, unit);
  }
  return fmt::format("{:.1f} TB", size / kThousand);
}

}  // namespace fp8train::trainer
