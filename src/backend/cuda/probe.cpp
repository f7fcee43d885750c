// What this build was compiled for, and whether a GPU here can run it.
#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <string_view>
#include <vector>

#include "backend/cuda/cuda_backend.hpp"

namespace fp8train {
namespace {

constexpr int kOldestCapability = 80;

struct Target {
  int capability = 0;
  bool machine_code = true;  ///< Runs on later GPUs of the same major version.
  bool ptx = true;           ///< The driver compiles it for any later GPU.

  bool runs_on(int gpu) const { return gpu >= capability && (ptx || gpu / 10 == capability / 10); }
};

/// A word such as "native" gives none.
std::vector<Target> built_targets() {
  std::vector<Target> targets;
  for (std::string_view rest = built_architectures(); !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    Target target{.machine_code = !item.ends_with("-virtual"), .ptx = !item.ends_with("-real")};
    if (std::from_chars(item.data(), item.data() + item.size(), target.capability).ec == std::errc()) {
      targets.push_back(target);
    }
  }
  return targets;
}

std::string describe_targets() {
  std::string text;
  for (const Target& target : built_targets()) {
    text += fmt::format("{}{}_{}", text.empty() ? "" : ", ", target.machine_code ? "sm" : "compute", target.capability);
  }
  return text.empty() ? std::string(built_architectures()) : text;
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::string to_text(const cudaUUID_t& uuid) {
  std::string text;
  for (const char byte : uuid.bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

std::string explain(cudaError_t status, int driver_version) {
  cudaGetLastError();
  if (status == cudaErrorNoDevice) return "the NVIDIA driver finds no GPU (check nvidia-smi and CUDA_VISIBLE_DEVICES)";
  if (status != cudaErrorInsufficientDriver) return fmt::format("CUDA does not start ({})", cudaGetErrorString(status));
  if (driver_version == 0) return "no NVIDIA driver is installed";
  return fmt::format("the NVIDIA driver runs CUDA {} at most, and this build needs {}", version_text(driver_version),
                     version_text(CUDART_VERSION));
}

/// Empty if there is no problem.
std::string problem_with(const GpuInfo& gpu) {
  if (gpu.capability < kOldestCapability) {
    return fmt::format("the {} is sm_{}, and sm_{} or later is needed", gpu.name, gpu.capability, kOldestCapability);
  }
  const std::vector<Target> targets = built_targets();
  const auto runs = [&](const Target& target) { return target.runs_on(gpu.capability); };
  if (targets.empty() || std::ranges::any_of(targets, runs)) return {};
  return fmt::format("the {} is sm_{}, and this build has kernels only for {} (see CMAKE_CUDA_ARCHITECTURES)", gpu.name,
                     gpu.capability, describe_targets());
}

}  // namespace

bool cuda_is_built() { return true; }

std::string cuda_build_description() {
  return fmt::format("CUDA {} for {}", version_text(CUDART_VERSION), describe_targets());
}

int gpu_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) cudaGetLastError();
  return count;
}

int current_gpu_ordinal() {
  int ordinal = 0;
  if (cudaGetDevice(&ordinal) != cudaSuccess) cudaGetLastError();
  return ordinal;
}

std::optional<std::int64_t> free_gpu_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  if (cudaMemGetInfo(&free, &total) == cudaSuccess) return static_cast<std::int64_t>(free);
  cudaGetLastError();
  return std::nullopt;
}

GpuProbe probe_gpu(int ordinal) {
  int driver_version = 0;
  cudaDriverGetVersion(&driver_version);
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count == 0) status = cudaErrorNoDevice;
  if (status != cudaSuccess) return {.problem = explain(status, driver_version)};
  if (ordinal < 0 || ordinal >= count) {
    return {.problem = fmt::format("there is no GPU {} among the {} that CUDA finds", ordinal, count)};
  }

  cudaDeviceProp properties{};
  status = cudaGetDeviceProperties(&properties, ordinal);
  if (status != cudaSuccess) return {.problem = explain(status, driver_version)};
  GpuInfo gpu{.ordinal = ordinal,
              .name = properties.name,
              .uuid = to_text(properties.uuid),
              .capability = 10 * properties.major + properties.minor,
              .driver_version = driver_version,
              .memory_bytes = static_cast<std::int64_t>(properties.totalGlobalMem),
              .multiprocessors = properties.multiProcessorCount};
  if (std::string problem = problem_with(gpu); !problem.empty()) return {.problem = std::move(problem)};
  return {.gpu = std::move(gpu)};
}

}  // namespace fp8train
