// What a test sees of the mock of the CUDA runtime, and what a mock for another library is built on.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace fp8train::emulator {

struct Gpu {
  int capability = 90;  ///< 10 × major + minor. It decides the limits on shared memory.
  std::int64_t memory_bytes = std::int64_t{2} << 30;
  std::string name = "Emulated GPU";
  int serial = 0;  ///< Its UUID is made of this and its ordinal.
  int multiprocessors = 132;
};

/// When queued work runs. Each order is one that streams and events allow.
enum class Timing {
  Late,    ///< Only when the host waits for it, and then only what that wait needs.
  Early,   ///< As soon as it is queued.
  Random,  ///< Whenever the seed says.
};

struct MachineOptions {
  std::vector<Gpu> gpus = {Gpu{}};
  int driver_version = CUDART_VERSION;  ///< 0 for no driver.
  Timing timing = Timing::Late;
  std::uint64_t seed = 1;  ///< Of the order of blocks, warps and lanes, and of Timing::Random.
  /// If set, it is told the name of each kernel, matmul, copy and fill as that is queued, and none of them runs.
  std::function<void(const std::string& name)> trace;
  std::int64_t pinned_bytes = std::int64_t{1} << 40;  ///< The most that the host pins.
};

struct Counters {
  std::int64_t allocations = 0;       ///< Of device or pinned memory.
  std::int64_t pinnings = 0;          ///< Those of pinned memory.
  std::int64_t launches = 0;          ///< Kernels and matmuls that streams were given, alone or in graphs.
  std::int64_t host_waits = 0;        ///< Calls that block the host until the device catches up.
  std::int64_t tensor_bytes = 0;      ///< Of all tensors that pools have handed out.
  std::int64_t live_allocations = 0;  ///< Not yet freed.

  std::int64_t queueing_calls = 0;  ///< Calls that give a stream a kernel, matmul, copy, fill or graph.
  std::int64_t captured_calls = 0;  ///< Calls that give a capture one instead.
  std::int64_t graph_launches = 0;
  std::int64_t graph_instantiations = 0;
  std::int64_t live_graphs = 0;  ///< Executable or not.
};

enum class GraphCall : std::uint8_t { Capture, Instantiate, Launch };

/// The computer that the CUDA runtime sees while this object lives; without one it finds no driver. There is one at a
/// time, and it must outlive every Device and Tensor on it.
///
/// A broken rule or a fault in a kernel makes the runtime return an error, and cudaGetErrorString() explains it.
class Machine {
 public:
  explicit Machine(const MachineOptions& options = {});
  ~Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  Counters counters() const;

  /// The first fault in queued work, or nothing. From then on every call to the runtime fails, as on a GPU.
  std::string first_fault() const;

  /// Makes the runtime refuse such calls from now on. A capture fails at its second node.
  void break_graphs(GraphCall call) const;
};

/// The GPU that cudaSetDevice() chose.
const Gpu& current_gpu();

/// Whether the bytes lie in one live allocation of device memory.
bool is_device_memory(const void* address, std::size_t bytes);

/// Queues a host function on a stream as if it were a kernel: it may touch device memory, and what it throws is a
/// fault.
cudaError_t enqueue(cudaStream_t stream, std::string name, std::function<void()> work);

/// Whether any stream is being captured.
bool is_capturing();

/// For queued work that waits for another computer. Meanwhile other threads may query events, and all else blocks.
void wait_outside(const std::function<void()>& wait);

}  // namespace fp8train::emulator
