// What nvcc builds into the language. The build includes this ahead of every .cu file that the host compiler reads.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "emulator/intrinsics.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are CUDA's.

// One block runs at a time, so a static array is shared by just its threads. The tags mark the symbols, which is how
// shared_memory.cpp finds each kernel's arrays.
#undef __shared__
#define __shared__ static __attribute__((abi_tag("shared")))
#undef __global__
#define __global__ __attribute__((abi_tag("kernel")))

#undef __forceinline__
#define __forceinline__ inline
#undef __launch_bounds__
#define __launch_bounds__(...)
#define cudaLaunchKernelEx ::fp8train::emulator::launch_kernel

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;
inline constexpr int warpSize = fp8train::emulator::kLanes;

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace fp8train::emulator {

/// `thread` is what each thread runs, and `pointers` are those among its arguments.
cudaError_t queue_kernel(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread,
                         const std::vector<const void*>& pointers);

template <class T>
const void* as_pointer(const T& argument) {
  if constexpr (std::is_pointer_v<T>) return argument;
  return nullptr;
}

template <class... Parameters, class... Arguments>
cudaError_t launch_kernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a kernel's arguments are copied as bytes");
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the size of a pointer is what counts.
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's arguments have 4 KiB");
  return [&](Parameters... copies) {
    return queue_kernel(*config, reinterpret_cast<const void*>(kernel), [=] { kernel(copies...); },
                        {as_pointer(copies)...});
  }(std::forward<Arguments>(arguments)...);
}

}  // namespace fp8train::emulator
