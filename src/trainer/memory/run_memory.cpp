#include "trainer/memory/run_memory.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/check.hpp"
#include "trainer/format.hpp"
#include "trainer/memory/choice.hpp"
#include "trainer/memory/suggestions.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::trainer {
namespace {

/// A run may need this much less of its device than planned, so it gets to try.
constexpr double kPlanTolerance = 0.05;

void plan_saved_model(Simulation& simulation, Precision served, const Room& room, RunMemory& memory) {
  const Limits limits = {.device_bytes = std::max(room.target.device_bytes, memory.training.peak_memory_bytes),
                         .host_bytes = std::max(room.target.host_bytes, memory.training.host_memory_bytes)};
  // Nothing else saves memory where nothing trains.
  const MemoryKeys keys = {.gradient_checkpointing = false,
                           .offload_optimizer = false,
                           .offload_param = simulation.config().memory.offload_param};
  for (const Precision precision : {served, simulation.config().engine.precision}) {
    for (const Savings savings : Savings::allowed_by(keys, simulation.job().device.gpu)) {
      memory.saved_precision = precision;
      memory.saved_model = simulation.saved_model(savings, precision);
      if (fits(memory.saved_model, limits)) return;
    }
  }
}

/// "13.2 GB on the GPU and 98.0 GB of pinned host memory".
std::string needs_of(const MemoryPlan& plan, const PlannedJob& job) {
  std::string text = byte_size(plan.peak_memory_bytes) + (job.device.gpu ? " on the GPU" : "");
  if (plan.host_memory_bytes > 0)
    text += fmt::format(" and {} of pinned host memory", byte_size(plan.host_memory_bytes));
  return text;
}

/// Each key once, with its last value.
std::string as_overrides(const std::vector<Suggestion>& suggestions) {
  std::vector<std::string> changes;
  const auto first_key = [](const std::string& change) { return change.substr(0, change.find(' ')); };
  for (const Suggestion& suggestion : suggestions) {
    if (!changes.empty() && first_key(changes.back()) == first_key(suggestion.change)) changes.pop_back();
    changes.push_back(suggestion.change);
  }
  return fmt::format("{}", fmt::join(changes, " "));
}

void require_fit(const Simulation& simulation, Task& task, const MemoryPlan& plan, const Room& room) {
  const PlannedJob& job = simulation.job();
  const bool lacks_device = (1 - kPlanTolerance) * static_cast<double>(plan.peak_memory_bytes) >
                            static_cast<double>(room.hard_limit.device_bytes);
  if (!lacks_device && plan.host_memory_bytes <= room.hard_limit.host_bytes) return;

  const std::string lack =
      lacks_device ? fmt::format("{} has only {} for it", job.device.gpu ? "the GPU" : "the machine",
                                 byte_size(room.hard_limit.device_bytes))
                   : fmt::format("the host has only {} available for it", byte_size(room.hard_limit.host_bytes));
  const std::vector<Suggestion> suggestions = find_suggestions(simulation.config(), job, task, plan, room);
  const std::string advice = !suggestions.empty() && fits(suggestions.back().memory, room.hard_limit)
                                 ? fmt::format("it would fit with {}, in {}", as_overrides(suggestions),
                                               needs_of(suggestions.back().memory, job))
                                 : "it needs more memory or ranks, a lower max_length or a smaller model";
  fail<OutOfMemoryError>("the job does not fit in memory: {} needs {}, and {}; {}; --dry-run shows the plan",
                         job.world_size == 1 ? "it" : "each rank", needs_of(plan, job), lack, advice);
}

void report_plan(const Simulation& simulation, const MemoryPlan& plan, const Room& room, Observer& observer) {
  const std::string needs =
      (simulation.job().world_size == 1 ? "the job needs " : "each rank needs ") + needs_of(plan, simulation.job());
  if (const auto chosen = plan.savings.without(Savings::asked_by(simulation.config().memory)).names(); !chosen.empty())
    observer.on_info(fmt::format("memory: turned on {}, which changes no result; {}", fmt::join(chosen, ", "), needs));
  if (!fits(plan, room.target))
    observer.on_warning(fmt::format(
        "{}, which leaves little or none of what is free, so it may run out; --dry-run shows what would help", needs));
}

}  // namespace

bool runs_saved_model(const RunConfig& config, const DataInfo& data) {
  return data.validation_rows > 0 || !config.sample_prompts.empty();
}

RunMemory plan_memory(Simulation& simulation, const Task& task, const Room& room, Observer& observer) {
  RunMemory memory{.training = plan_training(simulation, room, observer)};
  if (runs_saved_model(simulation.config(), task.data->info()))
    plan_saved_model(simulation, task.model->info().serving_precision, room, memory);
  return memory;
}

RunMemory plan_run_memory(const RunConfig& config, const Runtime& runtime, Task& task, const Room& room,
                          Observer& observer) {
  constexpr std::string_view kPurpose = "planning the memory";
  RunMemory memory;
  on_first_rank(runtime, kPurpose, [&] {
    const MetaOptions device = meta_options_like(runtime.device());
    Simulation simulation(config,
                          {.device = device,
                           .world_size = runtime.world_size(),
                           .node_labels = runtime.communicator()->subgroups().node_labels()},
                          task);
    memory = plan_memory(simulation, task, room, observer);
    require_fit(simulation, task, memory.training, room);
    report_plan(simulation, memory.training, room, observer);
  });
  return broadcast(runtime, kPurpose, memory);
}

void pin_planned_memory(const Runtime& runtime, const MemoryPlan& plan) {
  const std::optional<Device> host = backend_of(runtime.device()).pinned_host();
  if (!host) return;
  runtime.communicator()->together("pinning host memory", [&] {
    Pool& pool = backend_of(*host).pool();  // It keeps what is freed.
    if (const std::int64_t rest = plan.host_bytes_in_steps - pool.stats().used_bytes; rest > 0)
      pool.free(pool.allocate(rest), rest);
  });
}

}  // namespace fp8train::trainer
