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

  /// Workspace is written once and read once.
  std::int64_t moved_bytes() const { return cost.bytes + 2 * workspace_bytes; }
};

struct Trace {
  std::vector<Entry> entries;
  std::int64_t host_waits = 0;
  std::int64_t peak_memory_bytes = 0;  ///< Of all tensors but workspace.

  std::int64_t launches() const;
  std::int64_t moved_bytes(Stage stage) const;
};

/// Of the job's second step. Launches are counted one by one, as they are before they go into graphs.
Trace trace_step(const Job& job);

}  // namespace fp8train::traffic
