#pragma once

#include "apps/fp8train/console.hpp"
#include "diagnostics/selftest/suites.hpp"
#include "fp8train/runtime.hpp"

namespace fp8train::cli {

/// Prints a line for each suite and the cases that failed. Throws Error if any did.
void run_selftest(const RuntimeOptions& options, const selftest::Selection& selection, Console& console);

}  // namespace fp8train::cli
