#pragma once

#include "apps/fp8train/console.hpp"
#include "diagnostics/bench/bench.hpp"

namespace fp8train::cli {

/// Prints a line for each measurement, as it is made.
void run_bench(const bench::Options& options, Console& console);

}  // namespace fp8train::cli
