// What a build without CUDA links in place of the backend.
#include "backend/cuda/cuda_backend.hpp"
#include "core/check.hpp"

namespace fp8train {

bool cuda_is_built() { return false; }

std::string cuda_build_description() { return {}; }

GpuProbe probe_gpu(int /*ordinal*/) { return {.problem = "this build has no CUDA backend"}; }

int gpu_count() { return 0; }

int current_gpu_ordinal() { return 0; }

std::optional<std::int64_t> free_gpu_memory() { return std::nullopt; }

std::int64_t cublaslt_version() { return 0; }

Device make_cuda_device(const CudaOptions& options) {
  fail<InputError>("device: cannot use 'cuda', because {}; use 'cpu' or 'auto'", probe_gpu(options.ordinal).problem);
}

}  // namespace fp8train
