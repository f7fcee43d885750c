// The loss and the objective's metrics on held-out data.
#pragma once

#include <string_view>

#include "trainer/observer.hpp"
#include "trainer/task.hpp"

namespace fp8train::trainer {

/// Adds a Score's metrics, if it has any, to `sums`.
void add_metrics(const std::function<Metrics()>& metrics, Metrics& sums);

/// Collective, unless `sums` is empty: all-reduces each rank's sums, and divides them by the targets of all ranks.
Metrics mean_over_ranks(const Runtime& runtime, Metrics sums, std::int64_t targets);

/// Collective: the ranks divide the task's validation examples among them, and all get the result.
EvaluationResult evaluate(const Runtime& runtime, Task& task, Engine& engine, std::int64_t batch_size,
                          Observer& observer);

/// For an Engine that only evaluates.
EngineOptions evaluation_options(const RunConfig& config, Precision precision);

/// Throws DivergenceError unless the loss is finite. `consequence` ends the message.
void require_finite(const EvaluationResult& result, std::string_view consequence);

/// The loss of the config's model on its validation data: as it is served, unless the config sets `precision`. Throws
/// as require_finite() does.
EvaluationResult evaluate(const RunConfig& config, Observer& observer);

}  // namespace fp8train::trainer
