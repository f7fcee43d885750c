#include "trainer/dry_run.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backend/backend.hpp"
#include "backend/cpu/resources.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/meta/meta_backend.hpp"
#include "comm/communicator.hpp"
#include "engine/runtime_info.hpp"
#include "trainer/plan.hpp"
#include "trainer/task.hpp"

namespace fp8train::trainer {
namespace {

/// Of a device's memory, left for gaps in the pool and for what lies outside it, such as CUDA's buffers.
constexpr double kReserve = 0.1;
/// NCCL's buffers for each other GPU of a node. They are reported to take 3 GB on a node of eight.
constexpr std::int64_t kNcclBytesPerPeer = 430'000'000;
constexpr int kMaxPeersOnNode = 7;
/// The search for the largest micro-batch ends after this many, which is a fair sample of a larger corpus.
constexpr std::int64_t kMaxSearched = 50'000;

struct MicroBatch {
  Selection rows;
  Selection step;
  BatchSize size;
};

/// Activations grow with the tokens, and logits with the targets.
struct LargestBatches {
  MicroBatch by_tokens;
  MicroBatch by_targets;
  std::int64_t per_step = 0;  ///< Micro-batches.
};

/// `sampler` gives one rank the micro-batches of all.
LargestBatches find_largest(const Data& data, Split split, Sampler& sampler, std::int64_t steps, int world_size) {
  LargestBatches largest{.per_step = (std::ssize(sampler.micro_batches(0)) - 1) / world_size + 1};
  std::int64_t searched = 0;
  for (std::int64_t step = 0; step < steps && searched < kMaxSearched; ++step) {
    for (const Selection& rows : sampler.micro_batches(step)) {
      ++searched;
      const BatchSize size = data.measure(split, rows);
      if (size.tokens > largest.by_tokens.size.tokens) largest.by_tokens = {rows, sampler.step(step), size};
      if (size.targets > largest.by_targets.size.targets) largest.by_targets = {rows, sampler.step(step), size};
    }
  }
  return largest;
}

/// Plans one job under one config after another. The data is read once.
class Planner {
 public:
  Planner(RunConfig config, const MetaOptions& device, int world_size, Observer& observer)
      : config_(std::move(config)),
        device_(device),
        runtime_(make_meta_device(device), make_single_process(world_size)),
        task_(open_task({config_, runtime_, observer, {.shapes_only = true}})) {}

  /// Fills in what depends on `config`, which may differ from the constructor's only in the keys of kSavings.
  void plan(const RunConfig& config, DryRun& result) {
    config_ = config;
    const int world_size = runtime_.world_size();
    runtime_ = Runtime(make_meta_device(device_), make_single_process(world_size));
    SamplerOptions all_ranks = sampler_options(config_);
    all_ranks.gradient_accumulation_steps *= world_size;
    Sampler sampler(data().training_rows, all_ranks, 0, 1);
    const RunPlan length = make_plan(config_, sampler.steps_per_epoch());
    const LargestBatches largest = find_largest(*task_.data, Split::Train, sampler, length.total_steps, world_size);
    result.steps = length.total_steps;
    result.steps_per_epoch = length.steps_per_epoch;
    result.most_tokens = largest.by_tokens.size.tokens;
    result.memory = simulate(task_.model->load(engine_options(config_, length)), largest);
  }

  const DataInfo& data() const { return task_.data->info(); }

 private:
  /// The first step teaches stage 3 what to prefetch.
  MemoryPlan simulate(Engine& engine, const LargestBatches& largest) {
    StepReport report;
    for (const MicroBatch* batch : {&largest.by_tokens, &largest.by_tokens, &largest.by_targets}) {
      for (std::int64_t index = 0; index < largest.per_step; ++index) {
        engine.backward(task_.objective->score(Split::Train, batch->rows, batch->step).loss);
      }
      report = engine.step();
    }
    if (data().validation_rows > 0) simulate_evaluation(engine);
    const ModelSummary model = engine.summary();
    const BytesByUse peak = peak_by_use(runtime_.device());
    const std::int64_t state = peak[MemoryUse::State];
    const std::int64_t kept = std::min(runtime_.device().memory().pool().stats().used_for[MemoryUse::State], state);
    return {.parameters = model.parameters,
            .state_bytes = model.state_bytes,
            .sent_bytes_per_step = report.sent_bytes,
            .peak_memory_bytes = state + peak[MemoryUse::Activations] + peak[MemoryUse::Workspace],
            .kept_bytes = kept,
            .transient_bytes = state - kept,
            .activation_bytes = peak[MemoryUse::Activations],
            .workspace_bytes = peak[MemoryUse::Workspace]};
  }

  void simulate_evaluation(Engine& engine) {
    const int world_size = runtime_.world_size();
    Sampler sampler(data().validation_rows,
                    {.batch_size = config_.per_device_train_batch_size, .gradient_accumulation_steps = world_size}, 0,
                    1);
    const LargestBatches largest =
        find_largest(*task_.data, Split::Validation, sampler, sampler.steps_per_epoch(), world_size);
    const Engine::Evaluation evaluation(engine);
    for (const MicroBatch* batch : {&largest.by_tokens, &largest.by_targets})
      task_.objective->score(Split::Validation, batch->rows, {});
  }

  RunConfig config_;
  MetaOptions device_;
  Runtime runtime_;
  Task task_;
};

// ---- Ways to save memory. Each takes one more step of its kind and returns it as overrides, or returns nothing.

struct JobShape {
  bool gpu = false;
  int world_size = 1;
};

using Change = std::optional<std::string>;

Change shard_more(RunConfig& config, const JobShape& job) {
  if (job.world_size == 1 || config.engine.zero_stage == 3) return std::nullopt;
  return fmt::format("--zero_stage {}", ++config.engine.zero_stage);
}

Change recompute(RunConfig& config, const JobShape& /*job*/) {
  if (std::exchange(config.engine.gradient_checkpointing, true)) return std::nullopt;
  return "--gradient_checkpointing true";
}

/// By the batch's least factor, so that a step takes the same examples.
Change split_batch(RunConfig& config, const JobShape& /*job*/) {
  std::int64_t& batch = config.per_device_train_batch_size;
  int& accumulation = config.engine.gradient_accumulation_steps;
  for (int factor = 2; factor <= batch && factor <= std::numeric_limits<int>::max() / accumulation; ++factor) {
    if (batch % factor != 0) continue;
    return fmt::format("--per_device_train_batch_size {} --gradient_accumulation_steps {}", batch /= factor,
                       accumulation *= factor);
  }
  return std::nullopt;
}

Change lower_precision(RunConfig& config, const JobShape& /*job*/) {
  EngineOptions& engine = config.engine;
  const bool was_fp8 = std::exchange(engine.precision, Precision::FP8) == Precision::FP8;
  if (was_fp8 && engine.opt_level == OptLevel::O4) return std::nullopt;
  engine.opt_level = was_fp8 && engine.opt_level == OptLevel::O2 ? OptLevel::O4 : OptLevel::O2;
  return fmt::format("--precision fp8 --fp8.opt_level O{}", static_cast<int>(engine.opt_level));
}

Change offload(RunConfig& config, const JobShape& job) {
  if (!job.gpu || std::exchange(config.engine.offload_optimizer, true)) return std::nullopt;
  return "--offload_optimizer true";
}

Change use_lora(RunConfig& config, const JobShape& /*job*/) {
  constexpr int kUsualRank = 16;
  if (config.lora_r > 0 || config.from_scratch || !config.task.is_language_model) return std::nullopt;
  return fmt::format("--lora_r {}", config.lora_r = kUsualRank);
}

/// First those that leave the training as it is, and among them the cheapest.
constexpr std::array kSavings = {shard_more, recompute, split_batch, lower_precision, offload, use_lora};

/// Keeps each change that lowers the peak by a share worth its cost, until the job fits.
void find_savings(Planner& planner, RunConfig config, const JobShape& job, DryRun& result) {
  constexpr double kWorthwhile = 0.97;
  std::int64_t peak = result.memory.peak_memory_bytes;
  for (const auto next_change : kSavings) {
    RunConfig changed = config;
    while (!result.fits(peak)) {
      const std::optional<std::string> change = next_change(changed, job);
      if (!change) break;
      DryRun trial;
      planner.plan(changed, trial);
      if (static_cast<double>(trial.memory.peak_memory_bytes) > kWorthwhile * static_cast<double>(peak)) continue;
      config = changed;
      peak = trial.memory.peak_memory_bytes;
      result.savings.push_back({*change, peak});
    }
  }
}

}  // namespace

std::optional<std::int64_t> device_memory(bool gpu, int world_size) {
  if (!gpu) {
    const std::int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return std::min(installed, cgroup_memory().value_or(installed)) / world_size;
  }
  const GpuProbe probe = probe_gpu(current_gpu_ordinal());
  return probe.gpu ? std::optional(probe.gpu->memory_bytes) : std::nullopt;
}

std::optional<std::int64_t> available_bytes(bool gpu, const DryRunOptions& options) {
  const auto memory = options.memory_bytes ? options.memory_bytes : device_memory(gpu, options.world_size);
  if (!memory) return std::nullopt;
  const std::int64_t for_nccl = gpu ? std::min(options.world_size - 1, kMaxPeersOnNode) * kNcclBytesPerPeer : 0;
  return std::max<std::int64_t>(static_cast<std::int64_t>((1 - kReserve) * static_cast<double>(*memory)) - for_nccl, 0);
}

DryRun dry_run(const RunConfig& config, const DryRunOptions& options, Observer& observer) try {
  const JobShape job{.gpu = chooses_gpu(config.runtime), .world_size = options.world_size};
  const RunConfig fitted = config::fitted_to_job(config, job.world_size, !job.gpu);
  for (const std::string& warning : config::config_warnings(fitted)) observer.on_warning(warning);
  const int threads =
      fitted.runtime.threads > 0 ? fitted.runtime.threads : std::max(usable_cores() / job.world_size, 1);
  Planner planner(fitted, {.gpu = job.gpu, .threads = threads}, job.world_size, observer);

  DryRun result{.device = job.gpu ? "cuda" : "cpu",
                .world_size = job.world_size,
                .data = planner.data().description,
                .packing_efficiency = planner.data().packing_efficiency,
                .available_bytes = available_bytes(job.gpu, options)};
  planner.plan(fitted, result);
  find_savings(planner, fitted, job, result);
  return result;
} catch (const InputError& error) {
  throw InputError(config.locate(error.what()));
}

}  // namespace fp8train::trainer
