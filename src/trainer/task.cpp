#include "trainer/task.hpp"

#include <algorithm>

#include "comm/communicator.hpp"
#include "core/check.hpp"
#include "hub/load.hpp"

namespace fp8train::trainer {
namespace {

/// The first rank whose text is not rank 0's, or else 0.
std::ptrdiff_t odd_rank(const Runtime& runtime, std::string_view purpose, std::string_view mine) {
  const std::vector<std::string> all = runtime.communicator()->all_gather(purpose, mine);
  const auto other = std::ranges::find_if(all, [&](const std::string& theirs) { return theirs != all.front(); });
  return other == all.end() ? 0 : other - all.begin();
}

}  // namespace

void require_equal_data(const Runtime& runtime, std::string_view fingerprint, std::int64_t validation_size) {
  if (const auto rank = odd_rank(runtime, "comparing the data", fmt::format("{} {}", fingerprint, validation_size)))
    fail<InputError>("rank {} has read other examples than rank 0; give every rank the same files", rank);
}

void require_equal_weights(const Runtime& runtime, const CausalLm& model, std::string_view name) {
  if (runtime.world_size() == 1) return;
  std::string mine;
  runtime.communicator()->together(
      "sampling the weights", [&] { mine = defining_keys(model.config()) + base_fingerprint(model).begin()->second; });
  if (const auto rank = odd_rank(runtime, "comparing the weights", mine))
    fail<InputError>("rank {} finds another model at {} than rank 0; give every rank the same files", rank, name);
}

std::unique_ptr<Task> open_task(const RunConfig& config, const TaskOptions& options, const Runtime& runtime,
                                Observer& observer) {
  const auto make = config.task == TaskKind::Mnist ? make_mnist_task : make_language_task;
  std::unique_ptr<Task> task;
  runtime.communicator()->together("reading the data", [&] { task = make(config, options, runtime, observer); });
  require_equal_data(runtime, task->training_size() > 0 ? task->fingerprint() : "", task->validation_size());
  return task;
}

}  // namespace fp8train::trainer
