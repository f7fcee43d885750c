#include "traffic/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "traffic/costs.hpp"

namespace fp8train::traffic {
namespace {

constexpr double kSecondsPerLaunch = 2e-6;

double arithmetic_seconds(const Cost& cost, const Card& card) {
  if (cost.engaged == Engaged::Nothing) return cost.instructions / card.instructions_per_second;
  if (cost.engaged == Engaged::Fp8Matmuls) return cost.flops / card.fp8_flops_per_second;
  return cost.flops / (cost.engaged == Engaged::HalfMatmuls ? card.half_flops_per_second : card.flash_flops_per_second);
}

struct Tally {
  void add(const Entry& entry) {
    launches += std::ssize(entry.launches);
    bytes += entry.moved_bytes();
    seconds += projected_seconds(entry);
    for (const std::string& name : entry.launches) ++by_name[name];
  }

  std::int64_t launches = 0;
  std::int64_t bytes = 0;
  double seconds = 0;
  std::map<std::string, std::int64_t> by_name;
};

std::string stage_row(std::string_view name, const Tally& tally, std::int64_t least) {
  return fmt::format("| {} | {} | {:.0f} | {:.0f} | {:.2f} |\n", name, tally.launches, gigabytes(tally.bytes),
                     gigabytes(least), tally.seconds);
}

std::string operation_row(const std::string& name, const Tally& tally) {
  std::string kernels;
  for (const auto& [kernel, count] : tally.by_name) {
    kernels += fmt::format("{}{} × {}", kernels.empty() ? "" : ", ", count, kernel);
  }
  return fmt::format("| {} | {:.1f} | {:.3f} | {} |\n", name, gigabytes(tally.bytes), tally.seconds, kernels);
}

std::string row_name(const Entry& entry) {
  if (entry.cost.engaged == Engaged::Fp8Matmuls) return entry.name + ", FP8";
  return entry.cost.engaged == Engaged::HalfMatmuls ? entry.name + ", 16-bit" : entry.name;
}

}  // namespace

// A kernel's arithmetic overlaps with its own traffic, but not with that of the copies around it.
double projected_seconds(const Entry& entry, const Card& card) {
  const auto traffic_seconds = [&](std::int64_t bytes) { return static_cast<double>(bytes) / card.bytes_per_second; };
  return std::max(arithmetic_seconds(entry.cost, card), traffic_seconds(entry.cost.bytes)) +
         traffic_seconds(entry.moved_bytes() - entry.cost.bytes) +
         kSecondsPerLaunch * static_cast<double>(entry.launches.size());
}

std::string report(const Job& job, const Trace& trace) {
  Tally all;
  std::array<Tally, kStages> stages;
  std::map<std::pair<Stage, std::string>, Tally> operations;
  for (const Entry& entry : trace.entries) {
    all.add(entry);
    stages.at(entry.cost.stage).add(entry);
    operations[{entry.cost.stage, row_name(entry)}].add(entry);
  }
  std::string text = fmt::format(
      "Tokens: {}. Host waits: {}. Peak memory: {:.1f} GB. Projected, not measured: {:.1f}k tokens/s.\n", job.tokens(),
      trace.host_waits, gigabytes(trace.peak_memory_bytes), static_cast<double>(job.tokens()) / all.seconds / 1e3);

  const auto least = least_bytes(job);
  text += "\n| Stage | Launches | GB moved | Least GB | Projected seconds |\n|---|---|---|---|---|\n";
  for (int stage = 0; stage < kStages; ++stage)
    text += stage_row(kStageNames.at(stage), stages.at(stage), least.at(stage));
  text += stage_row("All", all, std::accumulate(least.begin(), least.end(), std::int64_t{0}));

  text += "\n| Operation | GB moved | Projected seconds | Launches |\n|---|---|---|---|\n";
  for (const auto& [key, tally] : operations) text += operation_row(key.second, tally);
  return text;
}

}  // namespace fp8train::traffic
