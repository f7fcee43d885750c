// The runtime's objects, destroyed with their owners.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "kernels/cuda/status.hpp"

namespace fp8train::cuda {

template <class T>
using Owned = std::unique_ptr<T, cudaError_t (*)(T*)>;
using Event = Owned<CUevent_st>;
using OwnedStream = Owned<CUstream_st>;

/// On the current GPU, and untimed.
inline Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return {event, cudaEventDestroy};
}

/// From cudaMalloc or cudaMallocHost, or null if there is not that much. `action` is as in check().
inline std::byte* try_allocate(cudaError_t (*allocate)(void**, std::size_t), std::int64_t bytes,
                               std::string_view action) {
  void* memory = nullptr;
  const cudaError_t status = allocate(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // Or the next caller to ask would take this error for its own.
    return nullptr;
  }
  check(status, action);
  return static_cast<std::byte*>(memory);
}

/// CUDA takes lower numbers first, and brings this one into the GPU's range.
inline constexpr int kHighestPriority = -100;

/// On the current GPU. It does not wait for the default stream.
inline OwnedStream make_stream(int priority = 0) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "create a stream");
  return {stream, cudaStreamDestroy};
}

}  // namespace fp8train::cuda
