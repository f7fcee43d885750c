// The runtime's objects, destroyed with their owners.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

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

/// CUDA takes lower numbers first, and brings this one into the GPU's range.
inline constexpr int kHighestPriority = -100;

/// On the current GPU. It does not wait for the default stream.
inline OwnedStream make_stream(int priority = 0) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "create a stream");
  return {stream, cudaStreamDestroy};
}

}  // namespace fp8train::cuda
