// Keeps anyone from training on wrong GPU kernels unknowingly.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "diagnostics/selftest/verdicts.hpp"

namespace fp8train::selftest {

using OpenGpu = std::function<Device(const CudaOptions& options)>;

struct KernelChoice {
  CudaOptions kernels;
  std::vector<std::string> warnings;  ///< One for each fast kernel that gave way.
};

/// Takes each fast kernel that passes the short form, and otherwise its plain twin; throws Error if an operation is
/// left with no kernel that passes. Runs only the suites that have no verdict, on devices of their own. A failure that
/// refuses the run is not recorded, since its cause may pass.
/// Graphs give way to plain launches likewise, and are not checked unless they are wanted.
KernelChoice choose_kernels(const OpenGpu& open, Verdicts& verdicts, bool wants_graphs = true);

}  // namespace fp8train::selftest
