// The state behind a Machine, and the frame of every function of the runtime's mock.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "emulator/graphs.hpp"
#include "emulator/machine.hpp"
#include "emulator/memory.hpp"
#include "emulator/queues.hpp"
#include "emulator/traps.hpp"

namespace fp8train::emulator {

struct Event {
  int gpu;
  bool timed;
  bool destroyed = false;
  std::optional<Moment> moment;  ///< Of the latest record.
  std::chrono::steady_clock::time_point time;
};

struct Computer {
  explicit Computer(const MachineOptions& machine) : options(machine), queues(options, memory) {}

  MachineOptions options;
  Counters counters;
  Memory memory;
  Queues queues;
  std::deque<Event> events;
  Graphs graphs;
  std::map<std::pair<int, const void*>, std::size_t> dynamic_shared_limits;  ///< By GPU and kernel.
  Traps traps;
};

Computer& computer();

/// The ordinal that cudaSetDevice() chose for the calling thread.
int& current_ordinal();

/// Runs the body of a runtime function under the lock, unless there is no usable GPU or work has faulted.
cudaError_t runtime_call(const std::function<void()>& body);

/// The same for a function that neither queues nor runs work. It gets through while work is in wait_outside().
cudaError_t looking_call(const std::function<void()>& body);

/// Whether this thread made the Machine.
bool is_host_thread();

/// Ends the enclosing runtime_call() with an error.
[[noreturn]] void refuse(cudaError_t status, const std::string& reason);

inline void require(bool condition, cudaError_t status, const char* reason) {
  if (!condition) refuse(status, reason);
}

/// Blocks the host until the moment, or until all work is done. Refuses if work has faulted.
void wait_for(Moment moment);
void wait_for_all();

/// Refuses a handle that names no stream.
Stream& stream_of(cudaStream_t handle);

/// The most shared memory that a block can have once its kernel has opted in, and without.
std::size_t shared_memory_limit(const Gpu& gpu);
inline constexpr std::size_t kDefaultSharedBytes = std::size_t{48} << 10;

}  // namespace fp8train::emulator
