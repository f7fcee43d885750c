// The instruction sets that the CPU kernels are compiled for.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "kernels/cpu/context.hpp"
#include "kernels/operations.hpp"

namespace fp8train {

enum class Isa { Portable, Avx2, Avx512, Avx512Bf16 };

/// "portable", "avx2", "avx512" or "avx512_bf16".
std::string_view to_string(Isa isa);

/// Those that this build has and this CPU runs, the best last.
std::vector<Isa> supported_isas();

inline bool is_supported(Isa isa) { return std::ranges::count(supported_isas(), isa) > 0; }

namespace cpu {

/// The entry to one build of the kernels.
using Dispatch = void(const Context& context, const op::Operation& operation);

/// `isa` must be supported.
Dispatch& dispatch_for(Isa isa);

/// What a matmul takes from the pool while it runs. It reads only shapes and dtypes. `isa` must be supported.
std::int64_t scratch_bytes(Isa isa, const op::Matmul& matmul, int threads);

}  // namespace cpu
}  // namespace fp8train
