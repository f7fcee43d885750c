#include "trainer/memory/simulation.hpp"

#include <algorithm>
#include <utility>

#include "comm/communicator.hpp"
#include "nn/parameter_impl.hpp"
#include "trainer/evaluation.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train::trainer {
namespace {

/// The search for the largest micro-batch covers the first epoch, and of later ones up to this many micro-batches.
constexpr std::int64_t kMaxSearched = 50'000;
/// A step's first and last micro-batch differ from those between them, which are all alike.
constexpr int kKindsOfMicroBatch = 3;
// Only the ratio of these two decides. They are round figures for a consumer card on 16 lanes of PCIe 4.
constexpr double kFlopPerSecond = 200e12;
constexpr double kPcieBytesPerSecond = 25e9;
/// Of a copy beside arithmetic, the share that is taken not to hide.
constexpr double kExposedShare = 0.1;

std::int64_t total_of(const BytesByUse& bytes) {
  return bytes[MemoryUse::State] + bytes[MemoryUse::Activations] + bytes[MemoryUse::Workspace];
}

/// With the fewest micro-batches in a step that keep each kind of them, and the gradient's dtype.
EngineOptions with_short_steps(const EngineOptions& options) {
  EngineOptions shortened = options;
  int& count = shortened.gradient_accumulation_steps;
  count = std::min(count, kKindsOfMicroBatch);
  while (storage_policy(shortened).matrices.gradient != storage_policy(options).matrices.gradient) ++count;
  return shortened;
}

}  // namespace

double phase_seconds(const PlannedWork& work) {
  const double arithmetic = work.flop / kFlopPerSecond;
  const double copies = std::max(work.bytes_to_device, work.bytes_to_host) / kPcieBytesPerSecond;  // Both run at once.
  return std::max(arithmetic, copies) + kExposedShare * std::min(arithmetic, copies);
}

Simulation::Simulation(RunConfig config, PlannedJob job, Task& task)
    : config_(std::move(config)), job_(std::move(job)), task_(task) {
  // Each sampler gives one rank the micro-batches of all.
  const DataInfo& data = task.data->info();
  SamplerOptions all_ranks = sampler_options(config_);
  all_ranks.gradient_accumulation_steps *= job_.world_size;
  Sampler sampler(data.training_rows, all_ranks, 0, 1);
  length_ = make_plan(config_, sampler.steps_per_epoch());
  training_ = find_largest(Split::Train, sampler, length_.total_steps);
  if (data.validation_rows == 0) return;
  Sampler in_order(data.validation_rows,
                   {.batch_size = all_ranks.batch_size, .gradient_accumulation_steps = job_.world_size}, 0, 1);
  validation_ = find_largest(Split::Validation, in_order, in_order.steps_per_epoch());
}

Simulation::LargestBatches Simulation::find_largest(Split split, Sampler& sampler, std::int64_t steps) const {
  LargestBatches largest{.per_step = (std::ssize(sampler.micro_batches(0)) - 1) / job_.world_size + 1};
  std::int64_t searched = 0;
  for (std::int64_t step = 0; step < steps && (step < sampler.steps_per_epoch() || searched < kMaxSearched); ++step) {
    for (const Selection& rows : sampler.micro_batches(step)) {
      ++searched;
      const BatchSize size = task_.data->measure(split, rows);
      if (size.tokens > largest.by_tokens.size.tokens) largest.by_tokens = {rows, sampler.step(step), size};
      if (size.targets > largest.by_targets.size.targets) largest.by_targets = {rows, sampler.step(step), size};
    }
  }
  return largest;
}

std::vector<const Simulation::MicroBatch*> Simulation::LargestBatches::distinct() const {
  if (by_targets.size.targets == by_tokens.size.targets) return {&by_tokens};
  return {&by_targets, &by_tokens};
}

Runtime Simulation::new_runtime() const {
  return {make_meta_device(job_.device), make_single_process(job_.world_size, job_.node_labels)};
}

MemoryPlan Simulation::training(Savings savings) {
  const Runtime runtime = new_runtime();
  const EngineOptions options = with_short_steps(savings.applied_to(engine_options(config_, length_)));
  Engine& engine = task_.model->load_shapes(runtime, config_, options, Weights::Trained);
  MemoryPlan plan{.savings = savings};
  const std::optional<Device> host = backend_of(runtime.device()).pinned_host();
  if (host) restart_peak(*host);
  take_step(runtime, engine, training_.by_tokens, 1, plan);  // It teaches the Engine what to prefetch.
  // The Engine's last micro-batch is special only where the ranks reduce once a step.
  const bool needs_last = job_.world_size > 1 && options.zero_stage < 2;
  const int most = needs_last ? options.gradient_accumulation_steps : kKindsOfMicroBatch;
  for (const MicroBatch* batch : training_.distinct())
    take_step(runtime, engine, *batch, std::min<std::int64_t>(training_.per_step, most), plan);
  if (validation_.per_step > 0) evaluate(engine, Split::Validation);
  evaluate(engine, Split::Train);  // As DPO's reference does, and the check of the last weights.
  task_.model->simulate_sample_prompts();
  if (host) plan.host_bytes_in_steps = total_of(peak_by_use(*host));
  measure(runtime, engine, plan);
  return plan;
}

MemoryPlan Simulation::saved_model(Savings savings, Precision precision) {
  const Runtime runtime = new_runtime();
  Engine& engine = task_.model->load_shapes(
      runtime, config_, savings.applied_to(evaluation_options(config_, precision)), Weights::Frozen);
  for (int pass = 0; pass < 2; ++pass) {  // The first teaches what to prefetch.
    if (validation_.per_step > 0) evaluate(engine, Split::Validation);
    task_.model->simulate_sample_prompts();
  }
  MemoryPlan plan{.savings = savings};
  measure(runtime, engine, plan);
  return plan;
}

void Simulation::take_step(const Runtime& runtime, Engine& engine, const MicroBatch& batch, std::int64_t micro_batches,
                           MemoryPlan& plan) {
  const auto end_phase = [&](std::int64_t times) {
    const PlannedWork work = take_work(runtime.device());
    plan.step = plan.step.plus(static_cast<double>(times), work);
    plan.step_seconds += static_cast<double>(times) * phase_seconds(work);
  };
  take_work(runtime.device());
  plan.step = {};
  plan.step_seconds = 0;
  std::int64_t sent_by_others = 0;
  for (std::int64_t index = 0; index < micro_batches; ++index) {
    // The second also stands for those that are left out. The first may run the last step's update.
    const std::int64_t others = index == 1 ? training_.per_step - micro_batches : 0;
    const std::int64_t sent_before = runtime.communicator()->sent_bytes();
    const Score score = task_.objective->score(Split::Train, batch.rows, batch.step);
    end_phase(1 + others);
    engine.backward(score.loss);
    end_phase(1 + others);
    sent_by_others += others * (runtime.communicator()->sent_bytes() - sent_before);
  }
  plan.sent_bytes_per_step = engine.step().sent_bytes + sent_by_others;
  end_phase(1);
}

void Simulation::evaluate(Engine& engine, Split split) {
  const Engine::Evaluation evaluation(engine);
  for (const MicroBatch* batch : (split == Split::Train ? training_ : validation_).distinct())
    task_.objective->score(split, batch->rows, {});
}

void Simulation::measure(const Runtime& runtime, const Engine& engine, MemoryPlan& plan) {
  const ModelSummary model = engine.summary();
  plan.parameters = model.parameters;
  plan.state_bytes = model.state_bytes;
  for (const NamedParameter& named : task_.model->network().parameters())
    plan.trainable_parameters += named.parameter.impl().frozen ? 0 : named.parameter.numel();

  Backend& backend = backend_of(runtime.device());
  const BytesByUse peak = peak_by_use(runtime.device());
  plan.kept_bytes = std::min(backend.pool().stats().used_for[MemoryUse::State], peak[MemoryUse::State]);
  plan.transient_bytes = peak[MemoryUse::State] - plan.kept_bytes;
  plan.activation_bytes = peak[MemoryUse::Activations];
  plan.workspace_bytes = peak[MemoryUse::Workspace];
  plan.peak_memory_bytes = total_of(peak);
  if (const std::optional<Device> host = backend.pinned_host()) plan.host_memory_bytes = host->peak_memory_bytes();
}

}  // namespace fp8train::trainer
