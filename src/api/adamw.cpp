// The Engine's optimizer on a caller's tensors, each of which is a unit.
#include <algorithm>
#include <functional>
#include <optional>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "engine/validation.hpp"
#include "fp8train/standalone.hpp"
#include "nn/layer_support.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

Initializer values_of(const Tensor& tensor) {
  return [flat = tensor.detach().reshape({-1})](const InitialValues& piece) {
    download(flat.slice(piece.first, piece.first + std::ssize(piece.values)).to(DType::F32), piece.values.data());
  };
}

/// The dtype that the matrices share.
DType checked_dtype(const std::vector<TrainedTensor>& tensors, const Device& device) {
  std::optional<DType> dtype;
  for (const auto& [name, values, gradient] : tensors) {
    const std::string where = fmt::format("AdamW: '{}'", name);
    for (const Tensor& tensor : {values, gradient}) {
      require_plain(where, tensor);
      require_device(where, tensor, device);
    }
    if (gradient.shape() != values.shape()) {
      fail<UsageError>("{} is {}, but its gradient is {}", where, describe(values), describe(gradient));
    }
    if (values.shape().size() < 2) continue;
    if (dtype.value_or(values.dtype()) != values.dtype()) {
      fail<UsageError>("{} is {}, but an earlier matrix is {}", where, describe(values), to_string(*dtype));
    }
    dtype = values.dtype();
  }
  return dtype.value_or(DType::F32);
}

ModelPlan plan_tensors(const std::vector<TrainedTensor>& tensors) {
  ModelPlan plan;
  for (const auto& [name, values, gradient] : tensors) {
    if (name.empty() || std::ranges::count(plan.parameters, name, &PlannedParameter::name) > 0)
      fail<UsageError>("AdamW: cannot train '{}': a tensor needs a name of its own", name);
    plan.parameters.push_back({name, Parameter(values.shape(), values_of(values)), plan.units, /*needs_plain=*/true});
    plan.registration_order.push_back(plan.units++);
  }
  return plan;
}

}  // namespace

struct AdamW::Impl {
  Impl(std::vector<TrainedTensor> trained, ModelPlan trained_plan, const Placement& placement,
       const EngineOptions& options)
      : tensors(std::move(trained)), plan(std::move(trained_plan)), optimizer(placement, plan, options) {}

  /// Returns the sum of squares of each tensor's gradient, summed over the ranks.
  std::vector<double> reduce_gradients() {
    store.begin_backward(optimizer.step_key(GradientRounding).with(0), /*last=*/true);
    for (int unit = plan.units - 1; unit >= 0; --unit) {
      backend.convert(tensors[unit].gradient, weight_of(plan.parameters[unit].parameter)->gradient_scratch().sum);
      store.reduce_gradients(unit);
    }
    store.end_backward();

    const std::vector<double> mine = store.squares_by_parameter(store.measure_gradients().read());
    std::vector<double> squares(mine.size());
    for (const std::vector<double>& of_rank : ranks.all_gather_values<double>("taking a step", mine))
      std::ranges::transform(squares, of_rank, squares.begin(), std::plus());
    return squares;
  }

  void write_values() {
    for (int unit = 0; unit < plan.units; ++unit) {
      store.acquire({.unit = unit, .weights = {{unit, WeightForm::Plain}}}, Tape::Mode::Evaluate);
      backend.convert(weight_of(plan.parameters[unit].parameter)->values(WeightForm::Plain), tensors[unit].values);
      store.release(unit, /*backward_reads=*/false);
    }
    store.end_forward();
  }

  std::vector<TrainedTensor> tensors;
  ModelPlan plan;
  ShardedAdam optimizer;
  UnitStore& store = optimizer.store();
  Communicator& ranks = *store.placement().ranks;
  Backend& backend = backend_of(store.placement().device);
};

AdamW::AdamW(const Runtime& runtime, std::vector<TrainedTensor> tensors, const EngineOptions& options) {
  EngineOptions used = options;
  used.fp8 = {.compute_dtype = checked_dtype(tensors, runtime.device()), .grad_dtype = options.fp8.grad_dtype};
  used.gradient_accumulation_steps = 1;
  ModelPlan plan = plan_tensors(tensors);
  validate_options(used, runtime.device());
  require_same_on_all_ranks(plan, used, *runtime.communicator());

  // The caller's tensors are the working weights.
  StoragePolicy policy = storage_policy(used);
  policy.compute_dtype = used.fp8.compute_dtype;
  policy.keeps_working_weights = false;
  const Placement placement(runtime.device(), runtime.communicator(), policy);
  impl_ = std::make_unique<Impl>(std::move(tensors), std::move(plan), placement, used);
}

AdamW::~AdamW() = default;

double AdamW::loss_scale() const { return impl_->optimizer.scaler().scale(); }

StepReport AdamW::step() {
  const ProfileRange range(impl_->backend, "step");
  const CaptureRegion region(impl_->backend);
  impl_->store.clear_step();
  const std::int64_t sent_before = impl_->ranks.sent_bytes();
  const int world_size = impl_->ranks.size();

  // Each rank's gradient counts as that of one target, so the mean is over the ranks.
  StepReport report =
      impl_->optimizer.step({.squares = impl_->reduce_gradients(), .targets = static_cast<double>(world_size)});
  if (!report.skipped) impl_->write_values();
  report.targets = world_size;
  report.sent_bytes = impl_->ranks.sent_bytes() - sent_before;
  report.warnings = impl_->backend.take_warnings();
  impl_->optimizer.throw_if_diverged(report);
  return report;
}

void AdamW::set_learning_rate(double rate) { impl_->optimizer.set_learning_rate(rate); }

void AdamW::save(const std::filesystem::path& folder, const Attachments& attachments) const {
  save_checkpoint(impl_->ranks, training_state(impl_->optimizer, nullptr), folder, attachments);
}

Attachments AdamW::load(const std::filesystem::path& folder) {
  Attachments attachments = load_checkpoint(impl_->ranks, training_state(impl_->optimizer, nullptr), folder);
  impl_->store.reload();
  impl_->write_values();
  return attachments;
}

}  // namespace fp8train
