#include "traffic/overlap.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace fp8train::traffic {

// A step ends with the first copies of the next under way. Those count here in full, in place of the ones before it.
Overlap project_overlap(const Trace& trace, const Card& card) {
  Overlap overlap;
  double& now = overlap.step_seconds;
  double loads_end = 0;
  double stores_end = 0;
  std::map<std::int64_t, double> ends;
  auto event = trace.copy_events.begin();
  for (std::size_t entry = 0; entry <= trace.entries.size(); ++entry) {
    for (; event != trace.copy_events.end() && event->before_entry == entry; ++event) {
      if (event->kind == CopyEvent::Kind::Wait) {
        now = std::max(now, ends[event->copy]);
        continue;
      }
      const bool loads = event->kind == CopyEvent::Kind::Load;
      double& end = loads ? loads_end : stores_end;
      ends[event->copy] = end = std::max(end, now) + static_cast<double>(event->bytes) / kPcieBytesPerSecond;
      (loads ? overlap.loaded_bytes : overlap.stored_bytes) += event->bytes;
    }
    if (entry == trace.entries.size()) break;
    if (const auto waits = static_cast<double>(trace.entries[entry].waits_before); waits > 0)
      now = std::max({now, loads_end, stores_end}) + waits * kSecondsPerHostWait;
    if (trace.entries[entry].name == "upload") now = std::max(now, loads_end);  // They may share a copy engine.
    const double seconds = projected_seconds(trace.entries[entry], card);
    overlap.kernel_seconds += seconds;
    now += seconds;
  }
  now = std::max({now, loads_end, stores_end});
  return overlap;
}

Job offloaded_14b(int micro_batches, const Card& card) {
  return {.layers = 48,
          .width = 5120,
          .inner_width = 13824,
          .heads = 40,
          .key_value_heads = 8,
          .vocabulary = 152064,
          .tied_head = false,
          .sequences = 32 / micro_batches,
          .micro_batches = micro_batches,
          .memory_bytes = card.free_bytes,
          .offloads = true};
}

std::string overlap_report() {
  std::string text =
      "| Micro-batches | Peak GB | GB in | GB out | Card | Host waits | Kernels, s | Step, s | Busy |\n"
      "|---|---|---|---|---|---|---|---|---|\n";
  for (const int micro_batches : {1, 2, 4}) {
    for (const Card& card : {kRtx4080, kRtx4090, kH100}) {
      const Trace trace = trace_step(offloaded_14b(micro_batches, card));
      const Overlap overlap = project_overlap(trace, card);
      text += fmt::format("| {} | {:.1f} | {:.0f} | {:.0f} | {} | {} | {:.1f} | {:.1f} | {:.1f}% |\n", micro_batches,
                          gigabytes(trace.peak_memory_bytes), gigabytes(overlap.loaded_bytes),
                          gigabytes(overlap.stored_bytes), card.name, trace.host_waits, overlap.kernel_seconds,
                          overlap.step_seconds, 100 * overlap.busy_share());
    }
  }
  return text;
}

}  // namespace fp8train::traffic
