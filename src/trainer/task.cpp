#include "trainer/task.hpp"

#include <map>

#include "trainer/runtime.hpp"

namespace fp8train::trainer {

Task open_task(const TaskContext& context) {
#define FP8TRAIN_TASK_ROW(open, ...) {TaskKind{__VA_ARGS__}.name, open},
  const std::map<std::string_view, Task (*)(const TaskContext&)> tasks = {FP8TRAIN_TASKS(FP8TRAIN_TASK_ROW)};
  Task task;
  context.runtime.communicator()->together("reading the data",
                                           [&] { task = tasks.at(context.config.task.name)(context); });
  require_equal_data(context.runtime, task.data->info().fingerprint, task.data->info().validation_rows);
  return task;
}

}  // namespace fp8train::trainer
