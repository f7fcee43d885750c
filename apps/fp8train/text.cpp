#include "apps/fp8train/text.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <system_error>

#include "comm/job.hpp"
#include "core/check.hpp"

namespace fp8train::cli {

std::string clock_time(double seconds) {
  constexpr long long kMinute = 60;
  constexpr long long kHour = 60 * kMinute;
  const long long whole = std::llround(seconds);
  if (whole < kHour) return fmt::format("{}:{:02}", whole / kMinute, whole % kMinute);
  return fmt::format("{}:{:02}:{:02}", whole / kHour, whole % kHour / kMinute, whole % kMinute);
}

std::string progress_bar(std::int64_t done, std::int64_t total) {
  constexpr int kWidth = 16;
  const double share = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0;
  std::string bar(static_cast<std::size_t>(std::clamp(share, 0.0, 1.0) * kWidth), '=');
  bar += '>';
  bar.resize(kWidth, ' ');
  return fmt::format("[{}]", bar);
}

bool is_first_rank() {
  static const int rank = find_launch().rank;
  return rank == 0;
}

void print(std::string_view text) {
  if (text.empty() || !is_first_rank()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail<Error>("cannot write to standard output: {}", std::generic_category().message(errno));
}

}  // namespace fp8train::cli
