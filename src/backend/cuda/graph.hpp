// One CUDA graph, from capture to launch. Every function throws Error if CUDA refuses.
#pragma once

#include "backend/cuda/handles.hpp"
#include "kernels/cuda/held_launches.hpp"

namespace fp8train::cuda {

using Graph = Owned<CUgraph_st>;
using Executable = Owned<CUgraphExec_st>;

/// Queues nothing, and leaves `idle` as it found it.
Graph capture(const HeldLaunches& launches, cudaStream_t idle);

Executable instantiate(const Graph& graph);

}  // namespace fp8train::cuda
