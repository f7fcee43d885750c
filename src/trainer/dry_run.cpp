#include "trainer/dry_run.hpp"

#include <algorithm>

#include "backend/cpu/resources.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "comm/communicator.hpp"
#include "engine/runtime_info.hpp"
#include "trainer/memory/run_memory.hpp"

namespace fp8train::trainer {
namespace {

/// One step's, if the config names no data.
std::optional<std::int64_t> assumed_rows(const RunConfig& config, int world_size) {
  if (!config.task.is_language_model || !config.train_file.empty() || config.dataset_name) return std::nullopt;
  return Sampler(1, sampler_options(config), 0, world_size).step_size();
}

}  // namespace

DryRun dry_run(const RunConfig& config, const DryRunOptions& options, Observer& observer) try {
  const bool gpu = chooses_gpu(config.runtime);
  const int world_size = options.world_size;
  const RunConfig fitted = config::fitted_to_job(config, world_size);
  for (const std::string& warning : config::config_warnings(fitted)) observer.on_warning(warning);
  const int threads = fitted.runtime.threads > 0 ? fitted.runtime.threads : std::max(usable_cores() / world_size, 1);
  PlannedJob job{.device = {.gpu = gpu, .threads = threads}, .world_size = world_size};
  if (gpu && !options.memory_bytes && probe_gpu().gpu) job.device = meta_options_like(make_cuda_device());
  const Runtime runtime(make_meta_device(job.device), make_single_process(world_size));
  const std::optional<std::int64_t> assumed = assumed_rows(fitted, world_size);
  Task task = open_task({fitted, runtime, observer, {.assumed_rows = assumed}});
  const DataInfo& data = task.data->info();

  const Room room = options.memory_bytes ? room_of_device(gpu, world_size, *options.memory_bytes)
                                         : room_of_this_machine(gpu, world_size);
  Simulation simulation(fitted, job, task);
  const RunMemory memory = plan_memory(simulation, task, room, observer);
  return {.device = gpu ? "cuda" : "cpu",
          .world_size = world_size,
          .data = data.description,
          .steps = assumed ? fitted.max_steps : simulation.length().total_steps,
          .steps_per_epoch = assumed ? std::nullopt : std::optional(simulation.length().steps_per_epoch),
          .most_tokens = simulation.most_tokens(),
          .packing_efficiency = data.packing_efficiency,
          .asked = Savings::asked_by(fitted.memory),
          .memory = memory.training,
          .saved_model = runs_saved_model(fitted, data) ? std::optional(memory.saved_model) : std::nullopt,
          .saved_model_is_fp8 = memory.saved_precision == Precision::FP8,
          .available = room.target,
          .suggestions = find_suggestions(fitted, job, task, memory.training, room)};
} catch (const InputError& error) {
  throw InputError(config.locate(error.what()));
}

}  // namespace fp8train::trainer
