#include "backend/cuda/cublaslt_api.hpp"

#include "backend/cuda/libraries.hpp"

namespace fp8train::cuda {

void* find_cublaslt_function(const char* name) {
  return find_function(
      {.name = "cuBLASLt", .file = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR), .prefers_own = true}, name);
}

}  // namespace fp8train::cuda
