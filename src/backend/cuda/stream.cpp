#include "backend/cuda/stream.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "fp8train/error.hpp"
#include "kernels/common/config.hpp"
#include "kernels/cuda/status.hpp"

namespace fp8train::cuda {
namespace {

constexpr std::int64_t kTransferAlignment = 64;

}  // namespace

Stream::Stream(int gpu, cudaStream_t lent, bool graphs)
    : gpu_(gpu),
      owned_(lent == nullptr ? make_stream() : OwnedStream(nullptr, cudaStreamDestroy)),
      stream_(lent == nullptr ? owned_.get() : lent) {
  for (Buffer& buffer : buffers_) {
    void* memory = nullptr;
    check(cudaMallocHost(&memory, kBufferBytes), "pin host memory");
    buffer.memory.reset(memory);
  }
  if (graphs && lent == nullptr) graphs_.emplace();
}

Stream::~Stream() { cudaStreamSynchronize(get()); }

cudaStream_t Stream::get() noexcept {
  queue_held();
  return stream_;
}

void Stream::select_gpu() const { check(cudaSetDevice(gpu_), "select the GPU"); }

void Stream::upload(void* device, const void* host, std::int64_t bytes) {
  for (std::int64_t done = 0; done < bytes; done += kBufferBytes) {
    const std::int64_t piece = std::min(kBufferBytes, bytes - done);
    std::byte* pinned = take(piece);
    std::memcpy(pinned, static_cast<const std::byte*>(host) + done, piece);
    check(cudaMemcpyAsync(static_cast<std::byte*>(device) + done, pinned, piece, cudaMemcpyHostToDevice, get()),
          "copy to the GPU");
  }
}

void Stream::download(void* host, const void* device, std::int64_t bytes) {
  // The stream's order puts this copy behind every upload that reads the buffer.
  void* pinned = buffers_[current_].memory.get();
  for (std::int64_t done = 0; done < bytes; done += kBufferBytes) {
    const std::int64_t piece = std::min(kBufferBytes, bytes - done);
    check(cudaMemcpyAsync(pinned, static_cast<const std::byte*>(device) + done, piece, cudaMemcpyDeviceToHost, get()),
          "copy from the GPU");
    synchronize();
    std::memcpy(static_cast<std::byte*>(host) + done, pinned, piece);
  }
}

template <class Launch>
void Stream::launch_or_hold(Launch launch) {
  HeldLaunches* launches = held();
  launches != nullptr ? launches->add(launch) : launch(get());
}

void Stream::copy(void* to, const void* from, std::int64_t bytes) {
  if (bytes == 0) return;
  launch_or_hold([=](cudaStream_t stream) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream), "copy on the GPU");
  });
}

void Stream::zero(void* device, std::int64_t bytes) {
  if (bytes == 0) return;
  launch_or_hold([=](cudaStream_t stream) { check(cudaMemsetAsync(device, 0, bytes, stream), "clear memory"); });
}

void Stream::synchronize() {
  check(cudaStreamSynchronize(get()), "finish the queued work");
  for (Buffer& buffer : buffers_) buffer.in_flight = false;
  used_ = 0;
  const std::lock_guard lock(spoiled_mutex_);
  if (!spoiled_.empty()) throw Error(spoiled_);
}

void Stream::end_capture_region() noexcept {
  if (--open_regions_ == 0) queue_held();
}

HeldLaunches* Stream::held() {
  if (held_.count() >= kMostInGraph) queue_held();
  return graphs_ && open_regions_ > 0 ? &held_ : nullptr;
}

void Stream::drop_graphs() noexcept {
  queue_held();
  if (graphs_) graphs_->clear();
}

void Stream::queue_held() noexcept {
  if (held_.count() == 0) return;
  try {
    select_gpu();
    if (!graphs_ || held_.count() < kLeastInGraph || !queue_held_as_graph()) held_.queue_on(stream_);
  } catch (const std::exception& error) {
    spoil(error.what());
  }
  held_.clear();
}

bool Stream::queue_held_as_graph() try {
  cudaGraphExec_t graph = graphs_->graph_for(held_);
  if (graph != nullptr) check(cudaGraphLaunch(graph, stream_), "launch a graph");
  return graph != nullptr;
} catch (const Error& error) {
  graphs_.reset();
  warnings_.push_back(fmt::format("going on without CUDA graphs, with the same results: {}", error.what()));
  return false;
}

void Stream::spoil(const std::string& reason) {
  const std::lock_guard lock(spoiled_mutex_);
  spoiled_ = reason;
}

std::byte* Stream::take(std::int64_t bytes) {
  if (used_ + bytes > kBufferBytes) {
    check(cudaEventRecord(buffers_[current_].drained.get(), get()), "record an event");
    buffers_[current_].in_flight = true;
    current_ = 1 - current_;
    used_ = 0;
    if (buffers_[current_].in_flight) check(cudaEventSynchronize(buffers_[current_].drained.get()), "finish an upload");
  }
  std::byte* pinned = static_cast<std::byte*>(buffers_[current_].memory.get()) + used_;
  used_ += round_up(bytes, kTransferAlignment);
  return pinned;
}

}  // namespace fp8train::cuda
