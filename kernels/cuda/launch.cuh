// The one way to start a kernel, and the one way to reach its dynamic shared memory.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "kernels/cuda/context.hpp"
#include "kernels/cuda/held_launches.hpp"
#include "kernels/cuda/status.hpp"

namespace fp8train::cuda {

inline constexpr float kLog2E = 1.44269504F;

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kFullWarp = 0xffffffffU;

inline constexpr std::int64_t kMaxGridX = std::numeric_limits<std::int32_t>::max();

/// A number of blocks or threads. Unlike dim3, it takes 64-bit counts and never wraps them round.
struct Extent {
  Extent(std::int64_t along_x, std::int64_t along_y = 1, std::int64_t along_z = 1)
      : dimensions(narrow(along_x), narrow(along_y), narrow(along_z)) {}
  Extent(dim3 counts) : dimensions(counts) {}

  bool empty() const { return dimensions.x == 0 || dimensions.y == 0 || dimensions.z == 0; }

  dim3 dimensions;

 private:
  /// A count that does not fit becomes one that the runtime refuses.
  static unsigned narrow(std::int64_t count) {
    return count < 0 || count > kMaxGridX ? std::numeric_limits<unsigned>::max() : static_cast<unsigned>(count);
  }
};

struct Launch {
  Extent grid;
  Extent block;
  std::int64_t shared_bytes = 0;  ///< Dynamic. With the static arrays, at most 99 KiB fits on every supported GPU.
  const char* file = __builtin_FILE();
  int line = __builtin_LINE();
};

/// Only ever raises the kernel's limit, since a graph may hold a launch that needs more than this one.
inline void allow_shared_bytes(const void* kernel, const Launch& shape) {
  cudaFuncAttributes attributes{};
  check_launch(cudaFuncGetAttributes(&attributes, kernel), shape.file, shape.line);
  if (shape.shared_bytes <= attributes.maxDynamicSharedSizeBytes) return;
  check_launch(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shape.shared_bytes)),
      shape.file, shape.line);
}

/// Queues a kernel on the context's stream, or throws. An empty grid queues nothing.
///
///     launch(context, {.grid = rows, .block = 256}, scale_rows<float>, data, columns);
template <class... Parameters, class... Arguments>
void launch(const Context& context, const Launch& shape, void (*kernel)(Parameters...), Arguments&&... arguments) {
  if (shape.grid.empty()) return;
  if (context.held != nullptr) return hold_kernel(*context.held, shape, kernel, std::forward<Arguments>(arguments)...);
  if (shape.shared_bytes > 0) allow_shared_bytes(reinterpret_cast<const void*>(kernel), shape);
  cudaLaunchConfig_t config{};
  config.gridDim = shape.grid.dimensions;
  config.blockDim = shape.block.dimensions;
  config.dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes);
  config.stream = context.stream;
  check_launch(cudaLaunchKernelEx(&config, kernel, std::forward<Arguments>(arguments)...), shape.file, shape.line);
}

#ifdef __CUDACC__
__device__ __forceinline__ void* dynamic_shared_memory() {
  extern __shared__ __align__(1024) unsigned char memory[];
  return memory;
}
#else
void* dynamic_shared_memory();
#endif

/// The block's Launch::shared_bytes, uninitialised. It is aligned to 1024 bytes on a GPU, as wgmma needs.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  return static_cast<T*>(dynamic_shared_memory());
}

}  // namespace fp8train::cuda
