// The loss on held-out data.
#pragma once

#include <string_view>

#include "train/observer.hpp"
#include "train/task.hpp"

namespace fp8train::job {

/// Collective: the ranks divide the task's validation examples among them, and all get the result.
EvaluationResult evaluate(const Runtime& runtime, Task& task, Engine& engine, std::int64_t batch_size,
                          Observer& observer);

/// For an Engine that only evaluates.
EngineOptions evaluation_options(const Config& config);

/// Throws DivergenceError unless the loss is finite. `consequence` ends the message.
void require_finite(const EvaluationResult& result, std::string_view consequence);

/// The loss of the config's model on its validation data, in its precision. Throws as require_finite() does.
EvaluationResult evaluate(const Config& config, Observer& observer);

}  // namespace fp8train::job
