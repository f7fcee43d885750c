// The runtime's functions that launch kernels, and their limits.
#include <fmt/core.h>

#include "emulator/computer.hpp"
#include "emulator/cuda_language.hpp"
#include "emulator/grid.hpp"
#include "emulator/shared_memory.hpp"

namespace fp8train::emulator {
namespace {

constexpr int kOldestCapability = 80;
constexpr dim3 kLargestGrid(0x7fffffff, 65535, 65535);
constexpr dim3 kLargestBlock(kMostThreads, kMostThreads, 64);

void require_within(dim3 size, dim3 limit, const char* what) {
  if (size.x - 1 < limit.x && size.y - 1 < limit.y && size.z - 1 < limit.z) return;
  refuse(cudaErrorInvalidConfiguration, fmt::format("a {} of ({}, {}, {}) is empty or exceeds ({}, {}, {})", what,
                                                    size.x, size.y, size.z, limit.x, limit.y, limit.z));
}

void require_shared_bytes(std::size_t bytes, std::size_t limit) {
  if (bytes <= limit) return;
  refuse(cudaErrorInvalidValue, fmt::format("{} bytes of shared memory exceed the limit of {}", bytes, limit));
}

void require_kernel_image() {
  require(current_gpu().capability >= kOldestCapability, cudaErrorNoKernelImageForDevice,
          "no kernel was compiled for this GPU");
}

std::size_t dynamic_shared_limit(const void* kernel) {
  const auto& limits = computer().dynamic_shared_limits;
  if (const auto limit = limits.find({current_ordinal(), kernel}); limit != limits.end()) return limit->second;
  require_shared_bytes(symbols_of(kernel).static_shared_bytes, kDefaultSharedBytes);
  return kDefaultSharedBytes - symbols_of(kernel).static_shared_bytes;
}

void check_limits(const cudaLaunchConfig_t& config, const void* kernel) {
  require_within(config.gridDim, kLargestGrid, "grid");
  require_within(config.blockDim, kLargestBlock, "block");
  require(config.blockDim.x * config.blockDim.y * config.blockDim.z <= kMostThreads, cudaErrorInvalidConfiguration,
          "a block has at most 1024 threads");
  require_shared_bytes(config.dynamicSmemBytes, dynamic_shared_limit(kernel));
}

void check_pointer(const void* pointer) {
  if (pointer == nullptr) return;
  const Allocation* near = computer().memory.find_near(pointer);
  require(near != nullptr && (near->owner() == kPinned || near->owner() == current_ordinal()), cudaErrorInvalidValue,
          "an argument points to memory that this GPU cannot reach");
}

void submit_kernel(cudaStream_t handle, Work work, std::vector<const void*> addresses) {
  Stream& stream = stream_of(handle);
  require(stream.gpu == current_ordinal(), cudaErrorInvalidResourceHandle, "the stream is not the current GPU's");
  submit(stream, {cudaGraphNodeTypeKernel, std::move(work), std::move(addresses)});
}

}  // namespace

cudaError_t enqueue(cudaStream_t stream, std::string name, std::function<void()> work) {
  return runtime_call([&] { submit_kernel(stream, {.name = std::move(name), .run = std::move(work)}, {}); });
}

cudaError_t queue_kernel(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread,
                         const std::vector<const void*>& pointers) {
  return runtime_call([&] {
    require_kernel_image();
    check_limits(config, kernel);
    for (const void* pointer : pointers) check_pointer(pointer);
    const KernelSymbols& symbols = symbols_of(kernel);
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;  // Spreads seeds that are close.
    Grid grid{.blocks = config.gridDim,
              .threads = config.blockDim,
              .shared = SharedMemory(symbols, config.dynamicSmemBytes),
              .thread = std::move(thread),
              .seed = (computer().options.seed * kGoldenRatio + computer().counters.launches +
                       computer().counters.captured_calls) *
                      kGoldenRatio};
    Work work{.name = "kernel " + symbols.name, .run = [grid = std::move(grid)] { run_grid(grid); }};
    submit_kernel(config.stream, std::move(work), pointers);
  });
}

}  // namespace fp8train::emulator

using namespace fp8train::emulator;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): CUDA's names.

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return runtime_call([&] {
    require_kernel_image();
    *attributes = {};
    attributes->maxDynamicSharedSizeBytes = static_cast<int>(dynamic_shared_limit(kernel));
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return runtime_call([&] {
    require_kernel_image();
    require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize && value >= 0, cudaErrorInvalidValue,
            "the mock lacks this attribute, or its value is negative");
    require_shared_bytes(symbols_of(kernel).static_shared_bytes + value, shared_memory_limit(current_gpu()));
    computer().dynamic_shared_limits[{current_ordinal(), kernel}] = value;
  });
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
