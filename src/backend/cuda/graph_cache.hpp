#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "backend/cuda/handles.hpp"
#include "kernels/cuda/held_launches.hpp"

namespace fp8train::cuda {

struct GraphLimits {
  std::size_t replayed = 1024;  ///< Graphs for launches that recur byte for byte.
  /// After this many capture regions, graphs that none replayed make room, and launches that came once are forgotten.
  std::size_t regions_per_sweep = 16384;
};

/// Finds the graph that does exactly what some launches would.
///
/// Launches that come a second time, byte for byte, get a graph of their own, and from then on cost the host one call.
/// No graph is ever updated: that costs the host as much as plain launches, and drivers have miscomputed after it.
class GraphCache {
 public:
  /// On the current GPU.
  explicit GraphCache(const GraphLimits& limits = {}) : limits_(limits) {}

  /// To be launched before the next call; null if the launches are new, or the cache is full. Throws Error if CUDA
  /// refuses.
  cudaGraphExec_t graph_for(const HeldLaunches& launches);

  /// Queued launches of the graphs still run.
  void clear() { replayed_.clear(); }

 private:
  struct Replayed {
    Owned<CUgraphExec_st> graph;
    bool used = true;  ///< Since the last sweep.
  };

  void sweep();

  GraphLimits limits_;
  OwnedStream capturing_ = make_stream();  ///< Never given work, so a capture that fails spoils none.
  std::unordered_map<std::string, Replayed> replayed_;
  std::unordered_set<std::size_t> seen_;  ///< Hashes. A collision only keeps a graph that is not needed.
  std::size_t regions_ = 0;
};

}  // namespace fp8train::cuda
