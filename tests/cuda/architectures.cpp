#include "backend/cuda/cuda_backend.hpp"

namespace fp8train {

/// The emulated kernels stand for those of a default build, whichever targets the binary is configured for.
std::string_view built_architectures() { return "80-real,89-real,90-real,100-real,120-real,120-virtual"; }

}  // namespace fp8train
