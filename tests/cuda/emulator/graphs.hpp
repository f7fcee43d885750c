// Captures and graphs. A node holds its work as it was at capture, with every address and value.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "emulator/queues.hpp"

namespace fp8train::emulator {

struct Node {
  cudaGraphNodeType type;
  Work work;
  std::vector<const void*> addresses;  ///< Those that the runtime can see.
};

/// One chain of nodes, since the mock lacks events within a capture.
struct Graph {
  int gpu;
  std::vector<Node> nodes;
  bool executable = false;
  bool dangling = false;           ///< Memory that a node names has been freed.
  std::optional<Moment> last_end;  ///< Of an executable graph's latest launch.
};

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Node> nodes;
  bool invalidated = false;
};

struct Graphs {
  std::map<const Stream*, Capture> captures;
  std::map<const void*, std::unique_ptr<Graph>> live;  ///< By their handles.
  std::optional<GraphCall> broken;
};

/// Queues the node's work, or adds it to the stream's capture.
void submit(Stream& stream, Node node);

/// Each refuses, and invalidates the captures that it concerns, if there are any.
void forbid_capture_of(const Stream& stream, const char* reason);
void forbid_capture_on_this_gpu(const char* reason);
/// For a call that only a relaxed capture allows.
void forbid_strict_capture(const char* reason);

/// Before the allocation is freed.
void mark_graphs_dangling(const Allocation& allocation);

}  // namespace fp8train::emulator
