// Text for people at a terminal.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fp8train::cli {

/// "0:07", "12:30" or "1:02:03".
std::string clock_time(double seconds);

/// "[=====>    ]"
std::string progress_bar(std::int64_t done, std::int64_t total);

/// Whether this process speaks for its job.
bool is_first_rank();

/// Writes to standard output and flushes it, on rank 0 alone. Throws Error if that fails.
void print(std::string_view text);

}  // namespace fp8train::cli
