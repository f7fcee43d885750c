#include "fp8train/engine.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <exception>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "engine/checkpoint/token_rows.hpp"
#include "engine/step_losses.hpp"
#include "engine/validation.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

ModelPlan checked_plan(const Runtime& runtime, ModuleBase& model, const EngineOptions& options) {
  validate_options(options, runtime.device());
  ModelPlan plan = plan_model(model.impl(), options.precision, options.fp8);
  const auto module_is_held = [](const auto& module) { return !module.first->owner.expired(); };
  const auto parameter_is_held = [](const auto& planned) { return !planned.parameter.impl().weight.expired(); };
  if (std::ranges::any_of(plan.modules, module_is_held) || std::ranges::any_of(plan.parameters, parameter_is_held)) {
    fail<UsageError>("another Engine holds this model or a part of it; destroy that one first");
  }
  require_same_on_all_ranks(plan, options, *runtime.communicator());
  return plan;
}

/// All that the host learns of a step.
struct StepMeasurements {
  std::vector<TermTotals> loss_terms;
  std::vector<double> squares;  ///< Of each trained parameter's gradient.
  std::vector<CastStats> casts;
};

void add(TermTotals& all, const TermTotals& part) {
  all = {.weighted_sum = all.weighted_sum + part.weighted_sum,
         .targets = all.targets + part.targets,
         .least_assumed = std::min(all.least_assumed, part.least_assumed),
         .most_assumed = std::max(all.most_assumed, part.most_assumed)};
}

void add(double& sum, double part) { sum += part; }

void add(CastStats& sum, const CastStats& part) {
  sum.amax = std::isnan(part.amax) ? part.amax : std::max(sum.amax, part.amax);  // std::max keeps a first NaN.
  sum.elements += part.elements;
  sum.saturated += part.saturated;
  sum.underflowed += part.underflowed;
}

/// Completes the step's gradients and waits for the device: the step's only wait.
StepMeasurements measure_on_this_rank(UnitStore& store, const Fp8Casts& casts, StepLosses& losses) {
  StepMeasurements seen;
  std::vector<double> squares;
  Readback readback(store.placement().device);
  readback.add(store.measure_gradients(), squares);
  readback.add(casts.pending(), seen.casts);
  losses.add_to(readback);
  readback.wait();
  seen.squares = store.squares_by_parameter(squares);
  seen.loss_terms = losses.totals();
  return seen;
}

/// Calls `visit` with each number or record, in a fixed order.
template <class Visit>
void for_each_item(StepMeasurements& seen, const Visit& visit) {
  for (TermTotals& term : seen.loss_terms) visit(term);
  for (double& square : seen.squares) visit(square);
  for (CastStats& stats : seen.casts) visit(stats);
}

/// One collective. Every rank adds in rank order, and so comes to the same decision.
void all_reduce(StepMeasurements& seen, Communicator& ranks) {
  std::string mine;
  for_each_item(seen, [&]<class Item>(Item& item) {
    mine.append(reinterpret_cast<const char*>(&item), sizeof(Item));
    item = {};
  });
  for (const std::string& bytes : ranks.all_gather("taking a step", mine)) {
    if (bytes.size() != mine.size()) fail<UsageError>("step: the ranks' losses differ in their number of terms");
    const char* next = bytes.data();
    for_each_item(seen, [&]<class Item>(Item& sum) {
      Item part{};
      std::memcpy(&part, std::exchange(next, next + sizeof(Item)), sizeof(Item));
      add(sum, part);
    });
  }
}

CastLosses losses_of(std::span<const CastStats> casts) {
  CastStats sum{};
  for (const CastStats& stats : casts) add(sum, stats);
  const auto elements = static_cast<double>(std::max<std::int64_t>(sum.elements, 1));
  return {.saturation = static_cast<double>(sum.saturated) / elements,
          .underflow = static_cast<double>(sum.underflowed) / elements};
}

/// Such as "the input of h.3.mlp.c_fc", or empty. It searches the activations, the loss and their gradients in the
/// order of computation, so that it finds the cause rather than an effect.
std::string first_non_finite(const StepMeasurements& seen, const Fp8Casts& casts) {
  if (const auto layer = casts.first_non_finite(seen.casts, Fp8Casts::Role::Input)) return "the input of " + *layer;
  for (const TermTotals& term : seen.loss_terms) {
    if (!std::isfinite(term.weighted_sum)) return "the loss";
  }
  const auto layer = casts.first_non_finite(seen.casts, Fp8Casts::Role::OutputGradient);
  return layer ? "the output gradient of " + *layer : "";
}

/// Fills the report's fields on what the casts at these sites clamped or flushed to zero.
void add_cast_losses(StepReport& report, std::span<const CastStats> of_each_layer, const ModelPlan& plan) {
  std::vector<CastStats> pooled(2 * plan.reported_layers.size());
  for (std::size_t i = 0; i < of_each_layer.size(); ++i)
    add(pooled[2 * plan.reported_as[i / 2] + i % 2], of_each_layer[i]);
  const std::span<const CastStats> sites = pooled;
  const CastLosses overall = losses_of(sites);
  report.fp8_saturation = overall.saturation;
  report.fp8_underflow = overall.underflow;
  // Pooled, a narrow input's losses would vanish among the elements of a wide gradient.
  for (std::size_t site = 0; site < sites.size(); site += 2) {
    const CastLosses input = losses_of(sites.subspan(site, 1));
    const CastLosses gradient = losses_of(sites.subspan(site + 1, 1));
    report.layer_losses.push_back({.saturation = std::max(input.saturation, gradient.saturation),
                                   .underflow = std::max(input.underflow, gradient.underflow)});
  }
}

}  // namespace

class Engine::Impl {
 public:
  Impl(const Runtime& runtime, ModuleBase& model, const EngineOptions& options)
      : plan_(checked_plan(runtime, model, options)),
        optimizer_({runtime.device(), runtime.communicator(), storage_policy(options)}, plan_, options),
        context_(std::make_shared<ModelContext>(
            ModelContext{.device = runtime.device(),
                         .compute_dtype = store_.placement().policy.compute_dtype,
                         .gradient_checkpointing = store_.placement().policy.recomputes,
                         .activation_offloading = options.activation_offloading,
                         .least_memory = options.precision == Precision::FP8 && options.opt_level == OptLevel::O4,
                         .store = store_,
                         .link = *store_.placement().link,
                         .casts = Fp8Casts(runtime.device(), options.fp8, plan_.fp8_layers)})),
        losses_(runtime.device(), options.gradient_accumulation_steps) {
    for (const auto& [module, place] : plan_.modules) {
      module->place = place;
      module->owner = context_;
    }
    begin_step();
  }

  void backward(const Loss& loss, const BackwardOptions& options) {
    require_training("backward");
    losses_.require_next(loss, tape());
    if (context_->gradient_checkpointing) refuse_constant_terms(loss);
    if (losses_.needs_counts(loss, options)) {
      store_.settle();  // Another rank may still be waiting for this one's weights.
      losses_.count_targets(loss, ranks_);
    }
    const ProfileRange range(backend_of(context_->device), "backward");
    const CaptureRegion region(backend_of(context_->device));
    losses_.seed(loss, options, optimizer_.scaler().scale());
    const int expected_micro_batches = optimizer_.options().gradient_accumulation_steps;
    try {
      store_.begin_backward(optimizer_.step_key(GradientRounding).with(losses_.micro_batches()),
                            /*last=*/losses_.micro_batches() + 1 == expected_micro_batches);
      if (losses_.micro_batches() == expected_micro_batches) store_.widen_gradients();
      tape().run_backward();
      store_.end_backward();
    } catch (...) {
      begin_step();  // Some units hold this micro-batch's gradient and others do not, so none of it may be applied.
      throw;
    }
    losses_.keep(loss);
    begin_micro_batch();
  }

  StepReport step() {
    require_training("step");
    if (losses_.micro_batches() == 0) fail<UsageError>("step: there has been no backward() since the last step");
    const ProfileRange range(backend_of(context_->device), "step");
    const CaptureRegion region(backend_of(context_->device));
    StepMeasurements measured;
    StepLoss loss;
    try {
      measured = measure_on_this_rank(store_, context_->casts, losses_);
      all_reduce(measured, ranks_);
      loss = step_loss(measured.loss_terms);
    } catch (const UsageError&) {
      begin_step();  // The gradient has weighed the ranks or the terms wrongly.
      throw;
    }
    StepReport report = optimizer_.step({.squares = measured.squares,
                                         .targets = loss.targets,
                                         .assumed_targets = loss.assumed_targets,
                                         .first_non_finite = first_non_finite(measured, context_->casts)});
    if (!report.skipped) context_->casts.commit(measured.casts);

    report.loss = loss.mean;
    report.loss_terms = loss.terms;
    report.targets = measured.loss_terms.front().targets;
    add_cast_losses(report, measured.casts, plan_);
    report.sent_bytes = ranks_.sent_bytes() - sent_before_;
    report.warnings = backend_of(context_->device).take_warnings();
    begin_step();
    optimizer_.throw_if_diverged(report);
    return report;
  }

  void zero_grad() {
    require_training("zero_grad");
    store_.await_transfers();
    begin_step();
  }

  ModelSummary summary() const {
    ModelSummary summary{
        .state_bytes = store_.bytes(), .fp8_layers = plan_.reported_layers, .other_layers = plan_.other_layers};
    for (const PlannedParameter& planned : plan_.parameters) summary.parameters += planned.parameter.numel();
    return summary;
  }

  Tape& tape() { return *context_->tape; }
  ShardedAdam& optimizer() { return optimizer_; }

  void read(const Parameter& parameter, std::span<float> values, std::int64_t first) {
    const std::int64_t sent = ranks_.sent_bytes();
    store_.read(parameter, values, first);
    sent_before_ += ranks_.sent_bytes() - sent;
  }

  void begin_evaluation() {
    training_mode_ = std::exchange(tape().mode, Tape::Mode::Evaluate);
    sent_before_ -= ranks_.sent_bytes();  // With end_evaluation(), this leaves its traffic out.
  }

  /// After a failure the other ranks may never come, so it does not wait for them.
  void end_evaluation(bool failed) {
    tape().mode = training_mode_;
    if (!failed) store_.settle();
    sent_before_ += ranks_.sent_bytes();
  }

  void save(const std::filesystem::path& folder, const Attachments& attachments) {
    save_checkpoint(ranks_, settled_state("save"), folder, attachments);
  }

  Attachments load(const std::filesystem::path& folder) {
    require_training("load");
    std::vector<ParameterState> absent;
    Attachments attachments = load_checkpoint(ranks_, settled_state("load"), folder, &absent);
    for (const ParameterState& rows : absent) copy_rows_from_table(store_, rows);
    store_.reload();
    begin_step();
    return attachments;
  }

 private:
  void require_training(std::string_view caller) {
    if (!tape().training()) fail<UsageError>("{}: not possible while an Engine::Evaluation lives", caller);
  }

  TrainingState settled_state(std::string_view caller) {
    if (losses_.micro_batches() > 0) fail<UsageError>("{}: not possible between backward() and step()", caller);
    store_.settle();
    return training_state(optimizer_, &context_->casts);
  }

  void begin_step() {
    tape().clear();
    store_.clear_step();
    losses_.clear();
    sent_before_ = ranks_.sent_bytes();
    context_->casts.begin_step(optimizer_.scaler().scale());
    context_->step_key.set(optimizer_.step_key(DropoutMasks));
    begin_micro_batch();
  }

  void begin_micro_batch() {
    context_->micro_batch_key.set(optimizer_.step_key(DropoutMasks).with(losses_.micro_batches()).with(ranks_.rank()));
  }

  ModelPlan plan_;
  ShardedAdam optimizer_;
  UnitStore& store_ = optimizer_.store();
  Communicator& ranks_ = *store_.placement().ranks;
  std::shared_ptr<ModelContext> context_;
  StepLosses losses_;
  Tape::Mode training_mode_ = Tape::Mode::Record;  ///< That an Evaluation has interrupted.
  std::int64_t sent_before_ = 0;                   ///< By this rank, before this step began.
};

Engine::Engine(const Runtime& runtime, ModuleBase& model, const EngineOptions& options)
    : impl_(std::make_unique<Impl>(runtime, model, options)) {}

Engine::~Engine() = default;

void Engine::backward(const Loss& loss, const BackwardOptions& options) { impl_->backward(loss, options); }

StepReport Engine::step() { return impl_->step(); }

void Engine::zero_grad() { impl_->zero_grad(); }

void Engine::set_learning_rate(double rate) { impl_->optimizer().set_learning_rate(rate); }

void Engine::read(const Parameter& parameter, std::span<float> values, std::int64_t first) const {
  impl_->read(parameter, values, first);
}

void Engine::save(const std::filesystem::path& folder, const Attachments& attachments) const {
  impl_->save(folder, attachments);
}

Attachments Engine::load(const std::filesystem::path& folder) { return impl_->load(folder); }

std::int64_t Engine::steps() const { return impl_->optimizer().counters().steps; }

double Engine::loss_scale() const { return impl_->optimizer().scaler().scale(); }

ModelSummary Engine::summary() const { return impl_->summary(); }

Engine::Evaluation::Evaluation(Engine& engine)
    : engine_(engine), was_training_(engine.impl_->tape().training()), exceptions_(std::uncaught_exceptions()) {
  if (was_training_) engine_.impl_->begin_evaluation();
}

Engine::Evaluation::~Evaluation() noexcept(false) {
  if (was_training_) engine_.impl_->end_evaluation(/*failed=*/std::uncaught_exceptions() > exceptions_);
}

}  // namespace fp8train
