// The backend that runs every operation at once, on the host's cores.
#pragma once

#include <optional>
#include <string>

#include "fp8train/device.hpp"
#include "kernels/cpu/isa.hpp"

namespace fp8train {

struct CpuOptions {
  int threads = 0;         ///< 0 takes the cores that this process may use.
  std::optional<Isa> isa;  ///< Without it, the one that FP8TRAIN_CPU_ISA names, or else the best.
};

/// Throws InputError for a negative thread count, or an instruction set that is unknown or that this CPU lacks.
Device make_cpu_device(const CpuOptions& options = {});

/// A device that runs another build of the kernels.
Device make_cpu_device(std::string kernels_name, const cpu::Kernels& kernels, int threads);

}  // namespace fp8train
