// Predicting the next token: `task: sft` and `task: pretrain`.
#pragma once

#include <memory>

#include "trainer/observer.hpp"
#include "trainer/task.hpp"

namespace fp8train::job {

/// Reads the model's config and the data. Not collective. The arguments must outlive the result.
std::unique_ptr<Task> make_language_task(const Config& config, const TaskOptions& options, const Runtime& runtime,
                                         Observer& observer);

}  // namespace fp8train::job
