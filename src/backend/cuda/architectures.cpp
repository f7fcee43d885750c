#include "backend/cuda/cuda_backend.hpp"

namespace fp8train {

std::string_view built_architectures() { return FP8TRAIN_CUDA_ARCHITECTURES; }

}  // namespace fp8train
