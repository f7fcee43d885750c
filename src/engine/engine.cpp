#include "fp8train/engine.hpp"

#include <algorithm>
#include <exception>
#include <limits>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "engine/same_on_all_ranks.hpp"
#include "engine/step_measurements.hpp"
#include "engine/training_state.hpp"
#include "engine/validate.hpp"
#include "fp8train/loss_scaler.hpp"
#include "nn/model_plan.hpp"
#include "nn/parameter_impl.hpp"
#include "optim/adam_step.hpp"
#include "optim/schedule.hpp"

namespace fp8train {
namespace {

constexpr int kMostFutileSkips = 20;

ModelPlan plan_unclaimed_model(ModuleBase& model, const EngineOptions& options) {
  ModelPlan plan = plan_model(model.impl(), options.precision, options.fp8);
  const auto module_is_held = [](const auto& module) { return !module.first->owner.expired(); };
  const auto parameter_is_held = [](const auto& planned) { return !planned.parameter.impl().weight.expired(); };
  if (std::ranges::any_of(plan.modules, module_is_held) || std::ranges::any_of(plan.parameters, parameter_is_held)) {
    fail<UsageError>("another Engine holds this model or a part of it; destroy that one first");
  }
  return plan;
}

Placement place(const Runtime& runtime, const EngineOptions& options) {
  const Device& device = runtime.device();
  return {.device = device,
          .optimizer_device = options.offload_optimizer ? backend_of(device).open_host().value_or(device) : device,
          .ranks = runtime.communicator(),
          .policy = storage_policy(options)};
}

void add_cast_losses(StepReport& report, std::span<const CastStats> sites) {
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
      : options_(validated(options, runtime.device())),
        plan_(require_same_on_all_ranks(plan_unclaimed_model(model, options), options, *runtime.communicator())),
        placement_(place(runtime, options)),
        scaler_(options.loss_scaler, placement_.policy.compute_dtype),
        store_(placement_, plan_, options.seed),
        context_(std::make_shared<ModelContext>(
            ModelContext{.device = runtime.device(),
                         .compute_dtype = placement_.policy.compute_dtype,
                         .gradient_checkpointing = options.gradient_checkpointing,
                         .store = store_,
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
    if (losses_.needs_counts(loss, options)) {
      store_.settle();  // Another rank may still be waiting for this one's weights.
      losses_.count_targets(loss, *placement_.ranks);
    }
    const ProfileRange range(backend_of(context_->device), "backward");
    const CaptureRegion region(backend_of(context_->device));
    losses_.seed(loss, options, scaler_.scale());
    try {
      store_.begin_backward(step_key(GradientRounding).with(losses_.micro_batches()),
                            /*last=*/losses_.micro_batches() + 1 == options_.gradient_accumulation_steps);
      if (losses_.micro_batches() == options_.gradient_accumulation_steps) store_.widen_gradients();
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
      measured = measure_step(placement_, store_, context_->casts, losses_);
      loss = step_loss(measured.loss_terms);
    } catch (const UsageError&) {
      begin_step();  // The gradient has weighed the ranks or the terms wrongly.
      throw;
    }
    StepReport report{.step = ++progress_.steps,
                      .loss = loss.mean,
                      .targets = measured.loss_terms.front().targets,
                      .grad_norm = std::numeric_limits<double>::quiet_NaN(),
                      .learning_rate = options_.learning_rate * schedule_factor(options_.schedule, progress_.updates),
                      .loss_scale = scaler_.scale(),
                      .skipped = true,
                      .loss_terms = loss.terms};
    add_cast_losses(report, measured.casts);

    if (!measured.first_non_finite.empty()) {
      report.skip_reason = measured.first_non_finite + " is not finite";
      progress_.futile_skips += scaler_.can_shrink() ? 0 : 1;
      scaler_.update(/*overflowed=*/true);
    } else if (loss.targets == 0) {
      report.skip_reason = "the step has no targets";
    } else {
      const double unscale = loss.assumed_targets / (loss.targets * scaler_.scale());
      report.skipped = false;
      report.grad_norm = measured.gradient_norm * unscale;
      store_.update(adam_step(options_, {.update = ++progress_.updates,
                                         .learning_rate = report.learning_rate,
                                         .unscale = unscale,
                                         .grad_norm = report.grad_norm}));
      context_->casts.commit(measured.casts);
      progress_.futile_skips = 0;
      scaler_.update(/*overflowed=*/false);
    }

    report.sent_bytes = placement_.ranks->sent_bytes() - sent_before_;
    report.warnings = backend_of(context_->device).take_warnings();
    begin_step();
    if (progress_.futile_skips >= kMostFutileSkips) {
      fail<DivergenceError>(
          "training stopped at step {} after {} skipped steps in a row: {}. Try a lower learning_rate, "
          "bf16 in place of fp16, or fp8.exclude",
          progress_.steps, progress_.futile_skips, report.skip_reason);
    }
    return report;
  }

  void zero_grad() {
    require_training("zero_grad");
    store_.await_gradients();
    begin_step();
  }

  ModelSummary summary() const {
    ModelSummary summary{
        .state_bytes = store_.bytes(), .fp8_layers = plan_.fp8_layers, .other_layers = plan_.other_layers};
    for (const PlannedParameter& planned : plan_.parameters) summary.parameters += planned.parameter.numel();
    return summary;
  }

  Tape& tape() { return *context_->tape; }
  std::int64_t steps() const { return progress_.steps; }
  double loss_scale() const { return scaler_.scale(); }

  void read(const Parameter& parameter, std::span<float> values, std::int64_t first) {
    const std::int64_t sent = placement_.ranks->sent_bytes();
    store_.read(parameter, values, first);
    sent_before_ += placement_.ranks->sent_bytes() - sent;
  }

  void begin_evaluation() {
    tape().mode = Tape::Mode::Evaluate;
    sent_before_ -= placement_.ranks->sent_bytes();  // With end_evaluation(), this leaves its traffic out.
  }

  /// After a failure the other ranks may never come, so it does not wait for them.
  void end_evaluation(bool failed) {
    tape().mode = Tape::Mode::Record;
    if (!failed) store_.settle();
    sent_before_ += placement_.ranks->sent_bytes();
  }

  void save(const std::filesystem::path& folder, const Attachments& attachments) {
    save_checkpoint(*placement_.ranks, settled_state("save"), folder, attachments);
  }

  Attachments load(const std::filesystem::path& folder) {
    require_training("load");
    Attachments attachments = load_checkpoint(*placement_.ranks, settled_state("load"), folder);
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
    return {.options = options_,
            .progress = progress_,
            .scaler = scaler_,
            .casts = context_->casts,
            .parameters = store_.states()};
  }

  RandomKey step_key(RandomUse use) const { return RandomKey{options_.seed}.with(use).with(progress_.steps); }

  void begin_step() {
    tape().clear();
    store_.clear_step();
    losses_.clear();
    sent_before_ = placement_.ranks->sent_bytes();
    context_->casts.begin_step(scaler_.scale());
    context_->step_key.set(step_key(DropoutMasks));
    begin_micro_batch();
  }

  void begin_micro_batch() {
    context_->micro_batch_key.set(step_key(DropoutMasks).with(losses_.micro_batches()).with(placement_.ranks->rank()));
  }

  EngineOptions options_;
  ModelPlan plan_;
  Placement placement_;
  LossScaler scaler_;
  UnitStore store_;
  std::shared_ptr<ModelContext> context_;
  StepLosses losses_;

  Progress progress_;
  std::int64_t sent_before_ = 0;  ///< By this rank, before this step began.
};

Engine::Engine(const Runtime& runtime, ModuleBase& model, const EngineOptions& options)
    : impl_(std::make_unique<Impl>(runtime, model, options)) {}

Engine::~Engine() = default;

void Engine::backward(const Loss& loss, const BackwardOptions& options) { impl_->backward(loss, options); }

StepReport Engine::step() { return impl_->step(); }

void Engine::zero_grad() { impl_->zero_grad(); }

void Engine::read(const Parameter& parameter, std::span<float> values, std::int64_t first) const {
  impl_->read(parameter, values, first);
}

void Engine::save(const std::filesystem::path& folder, const Attachments& attachments) const {
  impl_->save(folder, attachments);
}

Attachments Engine::load(const std::filesystem::path& folder) { return impl_->load(folder); }

std::int64_t Engine::steps() const { return impl_->steps(); }

double Engine::loss_scale() const { return impl_->loss_scale(); }

ModelSummary Engine::summary() const { return impl_->summary(); }

Engine::Evaluation::Evaluation(Engine& engine)
    : engine_(engine), was_training_(engine.impl_->tape().training()), exceptions_(std::uncaught_exceptions()) {
  if (was_training_) engine_.impl_->begin_evaluation();
}

Engine::Evaluation::~Evaluation() noexcept(false) {
  if (was_training_) engine_.impl_->end_evaluation(/*failed=*/std::uncaught_exceptions() > exceptions_);
}

}  // namespace fp8train
