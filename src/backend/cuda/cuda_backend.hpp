// The backend that queues every operation on an NVIDIA GPU. Nothing here needs CUDA's headers, and a build without
// CUDA links an alternative that finds no GPU.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "fp8train/device.hpp"

namespace fp8train {

/// Adding to a weight's gradient moves 8 bytes a weight and does 2 FLOP a row; an H100 does about 300 FLOP a byte.
inline constexpr std::int64_t kGpuRowsPerWeightPass = 2048;

/// The most that a matmul is offered, as NVIDIA recommends it.
constexpr std::int64_t cublaslt_workspace_bytes(int capability) {
  return std::int64_t{capability >= 90 ? 32 : 4} << 20;
}

bool cuda_is_built();

/// "CUDA 13.0 for sm_80, sm_90", or empty if it is not built.
std::string cuda_build_description();

/// What the linked kernels were compiled for, as CMake lists it: "80-real,90,120-virtual".
std::string_view built_architectures();

struct GpuInfo {
  int ordinal = 0;
  std::string name;
  std::string uuid;        ///< In hexadecimal.
  int capability = 0;      ///< 90 for sm_90.
  int driver_version = 0;  ///< The newest CUDA that the driver runs: 13000 for 13.0.
  std::int64_t memory_bytes = 0;
  int multiprocessors = 0;
};

struct GpuProbe {
  std::optional<GpuInfo> gpu;  ///< Set if this build can run on it.
  std::string problem;         ///< Otherwise why not, as a clause: "no NVIDIA driver is installed".
};

/// Looks at a GPU without opening it, and returns at once where there is no driver.
GpuProbe probe_gpu(int ordinal = 0);

/// How many GPUs CUDA shows, and the one that this thread has chosen. Both are 0 without a driver.
int gpu_count();
int current_gpu_ordinal();

/// What that GPU has free, once this process has opened it. Nothing if it cannot be opened.
std::optional<std::int64_t> free_gpu_memory();

/// 130100 for 13.1.0. Loads the library, or throws Error.
std::int64_t cublaslt_version();

/// The kinds of matmul for which cuBLASLt has kernels of their own, by their operands.
enum class MatmulFamily : std::uint8_t { F32, F16, BF16, Fp8, BlockFp8, MxFp8 };

inline constexpr std::array<std::string_view, 6> kMatmulFamilyNames{"fp32", "fp16",          "bf16",
                                                                    "fp8",  "blockwise fp8", "mxfp8"};

class MatmulFamilies {
 public:
  static constexpr MatmulFamilies all() { return MatmulFamilies((1U << kMatmulFamilyNames.size()) - 1); }

  constexpr MatmulFamilies() = default;
  constexpr MatmulFamilies with(MatmulFamily family) const { return MatmulFamilies(bits_ | bit(family)); }
  constexpr bool contains(MatmulFamily family) const { return (bits_ & bit(family)) != 0; }
  bool operator==(const MatmulFamilies&) const = default;

 private:
  constexpr explicit MatmulFamilies(unsigned bits) : bits_(bits) {}
  static constexpr unsigned bit(MatmulFamily family) { return 1U << static_cast<unsigned>(family); }

  unsigned bits_ = 0;
};

struct CudaOptions {
  int ordinal = 0;
  bool plain_attention = false;  ///< Attention without tensor cores.
  /// These avoid their kernels in cuBLASLt: FP8 is multiplied as BF16 is, and the others by our plain kernel.
  MatmulFamilies slow_matmuls;
  bool plain_launches = false;  ///< No CUDA graphs.
  void* stream = nullptr;       ///< A host program's cudaStream_t, to use instead of a new one.
  int host_threads = 0;         ///< For the CPU beside it; 0 takes all cores.
};

/// Throws InputError with the problem that probe_gpu() finds.
Device make_cuda_device(const CudaOptions& options = {});

}  // namespace fp8train
