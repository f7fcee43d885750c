// What a CUDA kernel may use besides its operands.
#pragma once

#include <cuda_runtime_api.h>

#include "fp8train/device.hpp"

namespace fp8train::cuda {

struct Context {
  cudaStream_t stream = nullptr;
  Device device;       ///< For scratch tensors, which may be dropped as soon as their kernel is queued.
  int capability = 0;  ///< 10 × major + minor, such as 90.
  int multiprocessors = 1;
  bool plain_attention = false;          ///< Chooses the attention kernels that use no tensor cores.
  class Fallbacks* fallbacks = nullptr;  ///< Hears of each choice of a much slower kernel.
  class HeldLaunches* held = nullptr;    ///< If set, launches go there, and there is no stream.
};

}  // namespace fp8train::cuda
