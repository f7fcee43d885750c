// The runtime's functions that choose and describe GPUs.
#include <fmt/core.h>

#include "emulator/computer.hpp"

using namespace fp8train::emulator;

namespace {

const Gpu& gpu_at(int ordinal) {
  const std::vector<Gpu>& gpus = computer().options.gpus;
  require(ordinal >= 0 && ordinal < std::ssize(gpus), cudaErrorInvalidDevice, "no GPU has that ordinal");
  return gpus[ordinal];
}

int attribute_of(const Gpu& gpu, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return gpu.capability / 10;
    case cudaDevAttrComputeCapabilityMinor:
      return gpu.capability % 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(shared_memory_limit(gpu));
    default:
      refuse(cudaErrorInvalidValue, fmt::format("the mock lacks attribute {}", static_cast<int>(attribute)));
  }
}

}  // namespace

std::size_t fp8train::emulator::shared_memory_limit(const Gpu& gpu) {
  const std::size_t kibibytes = gpu.capability == 80 ? 163 : gpu.capability == 90 || gpu.capability == 100 ? 227 : 99;
  return kibibytes << 10;
}

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): CUDA's names.

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call([&] { *count = static_cast<int>(computer().options.gpus.size()); });
}

cudaError_t cudaGetDevice(int* ordinal) {
  return runtime_call([&] { *ordinal = current_ordinal(); });
}

cudaError_t cudaSetDevice(int ordinal) {
  return looking_call([&] {
    gpu_at(ordinal);
    current_ordinal() = ordinal;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return runtime_call([&] { *value = attribute_of(gpu_at(ordinal), attribute); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  return runtime_call([&] {
    const Gpu& gpu = gpu_at(ordinal);
    *properties = {};
    gpu.name.copy(properties->name, sizeof(properties->name) - 1);
    properties->uuid.bytes[0] = static_cast<char>(gpu.serial);
    properties->uuid.bytes[1] = static_cast<char>(ordinal);
    properties->major = attribute_of(gpu, cudaDevAttrComputeCapabilityMajor);
    properties->minor = attribute_of(gpu, cudaDevAttrComputeCapabilityMinor);
    properties->totalGlobalMem = gpu.memory_bytes;
    properties->multiProcessorCount = gpu.multiprocessors;
    properties->sharedMemPerBlock = kDefaultSharedBytes;
    properties->sharedMemPerBlockOptin = shared_memory_limit(gpu);
  });
}

cudaError_t cudaDeviceSynchronize() { return runtime_call(wait_for_all); }

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
