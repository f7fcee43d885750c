// Runs the Engine and the CUDA backend's host code on an emulated GPU that executes nothing, so any size is quick.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "traffic/costs.hpp"
#include "traffic/job.hpp"

namespace fp8train::traffic {

/// One operation, fill or transfer.
struct Entry {
  std::string name;
  Cost cost;
  std::int64_t workspace_bytes = 0;   ///< Of the copies and partial sums that the backend made for it.
  std::vector<std::string> launches;  ///< The kernels, matmuls, fills and copies that reached the stream.
  std::int64_t waits_before = 0;      ///< Of the host, since the last entry began: for a result, or to free memory.

  /// Workspace is written once and read once.
  std::int64_t moved_bytes() const { return cost.bytes + 2 * workspace_bytes; }
};

/// The start of a copy from or to the host, or the wait for one.
struct CopyEvent {
  enum class Kind : std::uint8_t { Load, Store, Wait };

  std::size_t before_entry = 0;
  Kind kind = Kind::Wait;
  std::int64_t copy = 0;  ///< Its number.
  std::int64_t bytes = 0;
};

struct Trace {
  std::vector<Entry> entries;
  std::vector<CopyEvent> copy_events;
  std::int64_t host_waits = 0;
  std::int64_t peak_memory_bytes = 0;  ///< Of all tensors but workspace.

  std::int64_t launches() const;
  std::int64_t moved_bytes(Stage stage) const;
};

/// Of the job's second step. Launches are counted one by one, as they are before they go into graphs.
Trace trace_step(const Job& job);

}  // namespace fp8train::traffic
