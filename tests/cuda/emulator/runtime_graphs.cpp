// The runtime's functions that instantiate and launch graphs.
#include <algorithm>

#include "emulator/computer.hpp"

using namespace fp8train::emulator;

namespace {

Graph& find_graph(const void* handle, bool executable) {
  const auto found = computer().graphs.live.find(handle);
  if (found == computer().graphs.live.end() || found->second->executable != executable) {
    refuse(cudaErrorInvalidValue, "the handle names no graph of this kind");
  }
  return *found->second;
}

Graph& graph_of(cudaGraph_t handle) { return find_graph(handle, /*executable=*/false); }
Graph& graph_of(cudaGraphExec_t handle) { return find_graph(handle, /*executable=*/true); }

void require_usable(const Graph& graph, GraphCall call) {
  require(computer().graphs.broken != call, cudaErrorMemoryAllocation, "the test breaks this call");
  require(!graph.dangling, cudaErrorInvalidValue, "the graph refers to memory that has been freed");
}

}  // namespace

void fp8train::emulator::mark_graphs_dangling(const Allocation& allocation) {
  const auto names_it = [&](const Node& node) {
    return std::ranges::any_of(node.addresses, [&](const void* at) { return contains(allocation.bytes(), at, 1); });
  };
  for (const auto& [handle, graph] : computer().graphs.live)
    graph->dangling |= std::ranges::any_of(graph->nodes, names_it);
}

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): CUDA's names.

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call([&] { computer().graphs.live.erase(&graph_of(graph)); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return runtime_call([&] { computer().graphs.live.erase(&graph_of(executable)); });
}

// NOLINTNEXTLINE(google-runtime-int): CUDA's type.
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return runtime_call([&] {
    require(flags == 0, cudaErrorInvalidValue, "the mock lacks these flags");
    require_usable(graph_of(graph), GraphCall::Instantiate);
    auto copy = std::make_unique<Graph>(graph_of(graph));
    copy->executable = true;
    *executable = reinterpret_cast<cudaGraphExec_t>(copy.get());
    computer().graphs.live.emplace(*executable, std::move(copy));
    ++computer().counters.graph_instantiations;
  });
}

// The stream gets copies of the nodes, so that its destruction leaves this launch alone.
cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t on) {
  return runtime_call([&] {
    Graph& graph = graph_of(handle);
    Stream& stream = stream_of(on);
    forbid_capture_of(stream, "a graph cannot be launched into a capture");
    require_usable(graph, GraphCall::Launch);
    require(graph.gpu == stream.gpu, cudaErrorInvalidValue, "the graph and the stream are of different GPUs");
    Counters& counters = computer().counters;
    ++counters.queueing_calls;
    ++counters.graph_launches;
    for (const Node& node : graph.nodes) {
      Work work = node.work;
      if (graph.last_end) work.after.push_back(*graph.last_end);
      counters.launches += node.type == cudaGraphNodeTypeKernel ? 1 : 0;
      computer().queues.push(stream, std::move(work));
    }
    graph.last_end = stream.end();
  });
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
