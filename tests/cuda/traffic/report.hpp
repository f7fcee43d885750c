#pragma once

#include <string>
#include <string_view>

#include "traffic/trace.hpp"

namespace fp8train::traffic {

/// The rates that a projection assumes.
struct Card {
  std::string_view name;
  std::int64_t free_bytes;  ///< A card of 16 GiB has about 16 GB free.
  double bytes_per_second;
  double fp8_flops_per_second;
  double half_flops_per_second;
  double flash_flops_per_second;
  double instructions_per_second;
};

/// The SXM form, at the shares of its peaks that docs/performance.md lists.
inline constexpr Card kH100{"H100",        80'000'000'000, 0.85 * 3.35e12, 0.65 * 1979e12,
                            0.70 * 989e12, 0.25 * 989e12,  0.85 * 30e12};

inline double gigabytes(std::int64_t bytes) { return static_cast<double>(bytes) / 1e9; }

/// A projection from assumed rates. Nothing in it is measured.
double projected_seconds(const Entry& entry, const Card& card = kH100);

/// The totals, a table by stage beside the minimum, and one by operation with its kernels. In Markdown.
std::string report(const Job& job, const Trace& trace);

}  // namespace fp8train::traffic
