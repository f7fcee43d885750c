#include "trainer/task.hpp"

#include <map>

#include "trainer/runtime.hpp"

namespace fp8train::trainer {

Task open_task(const TaskContext& context) {
  // One row for each of kTaskKinds.
  const std::map<std::string_view, Task (*)(const TaskContext&)> tasks = {
      {"sft", open_next_token_task},
      {"pretrain", open_next_token_task},
      {"mnist", open_mnist_task},
  };
  Task task;
  context.runtime.communicator()->together("reading the data",
                                           [&] { task = tasks.at(context.config.task.name)(context); });
  require_equal_data(context.runtime, task.data->info().fingerprint, task.data->info().validation_rows);
  return task;
}

}  // namespace fp8train::trainer
