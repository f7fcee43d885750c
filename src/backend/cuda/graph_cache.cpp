#include "backend/cuda/graph_cache.hpp"

namespace fp8train::cuda {
namespace {

/// Queues nothing, and leaves `idle` as it found it.
Owned<CUgraphExec_st> capture(const HeldLaunches& launches, cudaStream_t idle) {
  // Relaxed, so that a library may set itself up on its first call, and other threads may use the runtime meanwhile.
  check(cudaStreamBeginCapture(idle, cudaStreamCaptureModeRelaxed), "begin a capture");
  cudaGraph_t graph = nullptr;
  try {
    launches.queue_on(idle);
  } catch (...) {
    if (cudaStreamEndCapture(idle, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(idle, &graph), "end a capture");
  const Owned<CUgraph_st> owner(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  return {executable, cudaGraphExecDestroy};
}

}  // namespace

cudaGraphExec_t GraphCache::graph_for(const HeldLaunches& launches) {
  if (++regions_ % limits_.regions_per_sweep == 0) sweep();
  const std::string& bytes = launches.bytes();
  if (const auto found = replayed_.find(bytes); found != replayed_.end()) {
    found->second.used = true;
    return found->second.graph.get();
  }

  const bool is_new = seen_.insert(std::hash<std::string>()(bytes)).second;
  if (is_new || replayed_.size() == limits_.replayed) return nullptr;
  return replayed_.emplace(bytes, Replayed{capture(launches, capturing_.get())}).first->second.graph.get();
}

void GraphCache::sweep() {
  std::erase_if(replayed_, [](const auto& entry) { return !entry.second.used; });
  for (auto& [bytes, replayed] : replayed_) replayed.used = false;
  seen_.clear();
}

}  // namespace fp8train::cuda
