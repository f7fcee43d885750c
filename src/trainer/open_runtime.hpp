#pragma once

#include "config/config.hpp"
#include "fp8train/runtime.hpp"
#include "trainer/observer.hpp"

namespace fp8train::job {

/// Says why `device: auto` leads to the CPU, if it does so in a build with CUDA.
void explain_auto_device(const RuntimeOptions& options, Observer& observer);

/// Collective: a Runtime, with that explanation and its warnings passed to the observer.
Runtime open_runtime(const RuntimeOptions& options, Observer& observer);

/// The config, completed for this runtime's ranks and device.
Config fitted_to(const Runtime& runtime, const Config& config);

}  // namespace fp8train::job
