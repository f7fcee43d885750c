// Training a small convolutional network on the MNIST digits.
#pragma once

#include "trainer/task.hpp"

namespace fp8train::job {

/// As open_task(), but on this rank alone.
std::unique_ptr<Task> make_mnist_task(const Config& config, const TaskOptions& options, const Runtime& runtime,
                                      Observer& observer);

}  // namespace fp8train::job
