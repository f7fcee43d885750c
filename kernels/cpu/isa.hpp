// The instruction sets that the CPU kernels run on.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "kernels/cpu/context.hpp"
#include "kernels/operations.hpp"

namespace fp8train {

enum class Isa { Portable, Avx2, AvxVnni, Avx512, Avx512Vnni, Avx512Bf16, Neon };

/// As FP8TRAIN_CPU_ISA names it.
std::string_view to_string(Isa isa);

/// Those that this build has and this CPU runs, the best last.
std::vector<Isa> supported_isas();

inline bool is_supported(Isa isa) { return std::ranges::count(supported_isas(), isa) > 0; }

namespace cpu {

using Dispatch = void(const Context& context, const op::Operation& operation);

/// What a matmul takes from the pool while it runs. It reads only shapes and dtypes.
using ScratchBytes = std::int64_t(const op::Matmul& matmul, int threads, IntegerUnits integers);

/// The entries to one build of the kernels, and how it is to be run. Sets that differ only by VNNI share a build.
struct Kernels {
  Dispatch* dispatch;
  ScratchBytes* scratch_bytes;
  IntegerUnits integers;
};

/// `isa` must be supported.
Kernels kernels_for(Isa isa);

}  // namespace cpu
}  // namespace fp8train
