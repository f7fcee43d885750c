#include "backend/cuda/graph_cache.hpp"

namespace fp8train::cuda {

cudaGraphExec_t GraphCache::graph_for(const HeldLaunches& launches) {
  if (++spans_ % limits_.spans_per_sweep == 0) sweep();
  const std::string& bytes = launches.bytes();
  if (const auto found = replayed_.find(bytes); found != replayed_.end()) {
    found->second.used = true;
    return found->second.graph.get();
  }

  const bool is_new = seen_.insert(std::hash<std::string>()(bytes)).second;
  if (is_new || replayed_.size() == limits_.replayed) return nullptr;
  return replayed_.emplace(bytes, Replayed{instantiate(capture(launches, capturing_.get()))}).first->second.graph.get();
}

void GraphCache::sweep() {
  std::erase_if(replayed_, [](const auto& entry) { return !entry.second.used; });
  for (auto& [bytes, replayed] : replayed_) replayed.used = false;
  seen_.clear();
}

}  // namespace fp8train::cuda
