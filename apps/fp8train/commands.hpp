// Training and evaluating, once the arguments are read.
#pragma once

#include <exception>

#include "apps/fp8train/console.hpp"
#include "config/config.hpp"

namespace fp8train::cli {

/// A run has saved a checkpoint and stopped, as a signal asked.
struct Stopped : std::exception {};

struct EvalOptions {
  bool json = false;
};

void run_train(const RunConfig& config, Console& console);
void run_eval(const RunConfig& config, const EvalOptions& options, Console& console);

}  // namespace fp8train::cli
