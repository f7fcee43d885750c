// Keeps anyone from training on wrong GPU kernels unknowingly.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "diagnostics/selftest/result_cache.hpp"

namespace fp8train::selftest {

using OpenGpu = std::function<Device(const CudaOptions& options)>;

struct KernelChoice {
  CudaOptions kernels;
  std::vector<std::string> warnings;  ///< One for each fast kernel that was replaced.
};

/// Takes each fast kernel that passes the short form, and otherwise the plain one; throws Error if an operation is left
/// with no kernel that passes. Runs only the suites that have no cached result, on devices of their own. A failure that
/// refuses the run is not recorded, since its cause may pass. Graphs fall back to plain launches likewise, and are
/// not checked unless they are wanted.
KernelChoice choose_kernels(const OpenGpu& open, ResultCache& results, bool wants_graphs = true);

}  // namespace fp8train::selftest
