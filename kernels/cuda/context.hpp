// What a CUDA kernel may use besides its operands.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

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

/// Warnings that work has gone to a much slower kernel. Each is given once.
class Fallbacks {
 public:
  void note(std::string warning) {
    if (std::find(all_.begin(), all_.end(), warning) == all_.end()) all_.push_back(std::move(warning));
  }

  /// Those since the last call.
  std::vector<std::string> take_warnings() {
    return {all_.begin() + std::exchange(taken_, std::ssize(all_)), all_.end()};
  }

 private:
  std::vector<std::string> all_;
  std::ptrdiff_t taken_ = 0;
};

}  // namespace fp8train::cuda
