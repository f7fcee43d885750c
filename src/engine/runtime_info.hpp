// What a program may ask without opening a Runtime.
#pragma once

#include "fp8train/runtime.hpp"

namespace fp8train {

/// Whether the options lead to the GPU: "cuda" always does, even if there is none. Throws InputError for a bad option.
bool chooses_gpu(const RuntimeOptions& options, int ordinal = 0);

/// The version and what was built in, one item a line.
std::string build_info();

}  // namespace fp8train
