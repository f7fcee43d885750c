// report.html: one file that needs no network and no script.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "report/history.hpp"

namespace fp8train::report {

/// What stays the same during a run. Its texts may hold any bytes.
struct RunDescription {
  std::string title;
  std::string subtitle;
  std::string unit = "tokens";  ///< What `tokens_per_second` counts.
  std::int64_t total_steps = 0;
  std::vector<std::pair<std::string, std::string>> settings;  ///< Names and values.
};

enum class RunState : std::uint8_t { Running, Stopped, Failed, Finished };

struct Page {
  const RunDescription& run;
  RunState state;
  std::int64_t step;  ///< The last that was taken.
  const Traces& traces;
  const LayerHistory& layers;
  std::span<const std::string> notices;  ///< Warnings, and the cause of a failure.
};

std::string to_html(const Page& page);

inline constexpr const char* kPageFile = "report.html";

/// Whether to_html() gave this text.
bool is_page(std::string_view text);

}  // namespace fp8train::report
