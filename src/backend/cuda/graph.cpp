#include "backend/cuda/graph.hpp"

namespace fp8train::cuda {

Graph capture(const HeldLaunches& launches, cudaStream_t idle) {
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
  return {graph, cudaGraphDestroy};
}

Executable instantiate(const Graph& graph) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph.get(), 0), "instantiate a graph");
  return {executable, cudaGraphExecDestroy};
}

}  // namespace fp8train::cuda
