#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backend/cuda/graph_cache.hpp"
#include "backend/cuda/handles.hpp"
#include "core/pool.hpp"
#include "fp8train/device.hpp"

namespace fp8train::cuda {

/// The queue of a device's kernels, and the pinned memory through which the host's bytes enter and leave it.
/// These transfers share the kernels' queue, because that order is what lets the pool reuse memory at once. Offloading
/// has queues of its own, in PinnedHost.
///
/// In a graph capture region, launches are held back, and queued as one graph if they have come before. Whatever else
/// needs the stream queues them first, so their order never changes. If CUDA refuses one, the next wait throws.
class Stream {
 public:
  /// A step's tokens, labels and keys take about 30 bytes a token.
  static constexpr std::int64_t kBufferBytes = std::int64_t{8} << 20;
  /// Fewer held launches are queued one by one. More are queued at once, so that the GPU is not left idle.
  static constexpr int kLeastInGraph = 3;
  static constexpr int kMostInGraph = 256;

  /// On `gpu`, which must be the current one. It makes a stream of its own unless it is lent one. A lent stream gets no
  /// graphs, since its owner may queue work on it at any time.
  Stream(int gpu, cudaStream_t lent, bool graphs);
  ~Stream();

  /// With all held launches queued on it.
  cudaStream_t get() noexcept;
  int gpu() const { return gpu_; }
  /// The current GPU belongs to the calling thread, which may have chosen another.
  void select_gpu() const;

  /// Waits only if the device has yet to take uploads that lie more than kBufferBytes back.
  void upload(void* device, const void* host, std::int64_t bytes);
  void download(void* host, const void* device, std::int64_t bytes);
  void copy(void* to, const void* from, std::int64_t bytes);
  void zero(void* device, std::int64_t bytes);
  void synchronize();

  /// As Backend's.
  void begin_capture_region() noexcept { ++open_regions_; }
  void end_capture_region() noexcept;
  void split_capture_region() noexcept { queue_held(); }
  std::vector<std::string> take_warnings() { return std::exchange(warnings_, {}); }

  /// Where launches go for now, or null if they go to get().
  HeldLaunches* held();
  int held_count() const { return held_.count(); }
  bool uses_graphs() const { return graphs_.has_value(); }
  /// For before memory or a library goes: queues the held launches, and drops the graphs, which may refer to it.
  void drop_graphs() noexcept;

  /// For any thread: the queued work's results are wrong, so from now on waiting for them throws this Error.
  void spoil(const std::string& reason);

 private:
  /// One fills while the device drains the other.
  struct Buffer {
    Owned<void> memory{nullptr, cudaFreeHost};
    Event drained = make_event();
    bool in_flight = false;  ///< `drained` has been queued, and not waited for.
  };

  /// Pinned bytes that no queued transfer uses.
  std::byte* take(std::int64_t bytes);

  template <class Launch>
  void launch_or_hold(Launch launch);
  void queue_held() noexcept;
  /// False if it queued nothing. If CUDA refuses, it warns and gives up graphs for good.
  bool queue_held_as_graph();

  int gpu_;
  OwnedStream owned_;
  cudaStream_t stream_;
  std::array<Buffer, 2> buffers_;
  std::size_t current_ = 0;
  std::int64_t used_ = 0;
  int open_regions_ = 0;
  HeldLaunches held_;
  std::optional<GraphCache> graphs_;
  std::vector<std::string> warnings_;
  std::mutex spoiled_mutex_;
  std::string spoiled_;
};

/// Throws UsageError unless the device is a GPU.
Stream& stream_of(const Device& gpu);

/// On the stream's GPU, for that stream's work.
std::unique_ptr<MemorySource> make_gpu_memory(std::shared_ptr<Stream> stream);

}  // namespace fp8train::cuda
