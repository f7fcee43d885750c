#pragma once

#include "trainer/observer.hpp"
#include "trainer/plan.hpp"
#include "trainer/task.hpp"

namespace fp8train::job {

/// Tells what a run is about to do, and warns of the settings that its length makes pointless.
void announce(const Config& config, const Plan& plan, const Runtime& runtime, const Task& task,
              const ModelSummary& model, Observer& observer);

}  // namespace fp8train::job
