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

/// "762 B" or "352.8 MB", for the unit "B".
inline std::string in_thousands(double amount, std::string_view unit) {
  constexpr double kThousand = 1000;
  if (amount < kThousand) return fmt::format("{:.0f} {}", amount, unit);
  for (const char prefix : {'k', 'M', 'G', 'T'}) {
    amount /= kThousand;
    if (amount < kThousand) return fmt::format("{:.1f} {}{}", amount, prefix, unit);
  }
  return fmt::format("{:.1f} P{}", amount / kThousand, unit);
}

inline std::string byte_size(std::int64_t bytes) { return in_thousands(static_cast<double>(bytes), "B"); }

}  // namespace fp8train::trainer
