// An Engine over a model whose only work is to hand on the caller's gradients.
#include <optional>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8train/standalone.hpp"
#include "nn/layer_support.hpp"
#include "nn/module_impl.hpp"
#include "ops/loss.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

Initializer values_of(const Tensor& tensor) {
  return [flat = tensor.detach().reshape({-1})](const InitialValues& piece) {
    download(flat.slice(piece.first, piece.first + std::ssize(piece.values)).to(DType::F32), piece.values.data());
  };
}

/// One tensor, and so one unit.
class Holder : public Module<Holder> {
 public:
  enum class Job : std::uint8_t { TakeGradient, GiveValues };

  explicit Holder(TrainedTensor tensor)
      : tensor_(std::move(tensor)), parameter_(tensor_.values.shape(), values_of(tensor_.values)) {
    impl().parameters.push_back({"", parameter_});  // Without a name of its own, it takes the module's.
  }

  void forward(Job job) {
    Weight* weight = weight_of(parameter_);
    Backend& backend = backend_of(tensor_.values);
    if (job == Job::GiveValues) return backend.convert(weight->values(WeightForm::Plain), tensor_.values);
    tape_of(*this).record(
        [this, weight, &backend] { backend.convert(tensor_.gradient, weight->gradient_scratch().sum); });
  }

 private:
  TrainedTensor tensor_;
  Parameter parameter_;
};

class Holders : public Module<Holders> {
 public:
  explicit Holders(std::vector<TrainedTensor> tensors) {
    for (TrainedTensor& tensor : tensors) {
      const std::string name = tensor.name;
      register_module(name, *holders_.emplace_back(std::make_unique<Holder>(std::move(tensor))));
    }
  }

  void forward(Holder::Job job) {
    for (const auto& holder : holders_) (*holder)(job);
  }

 private:
  std::vector<std::unique_ptr<Holder>> holders_;
};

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

/// The caller's tensors are the working weights, so the Engine must keep none.
EngineOptions without_working_weights(EngineOptions options, DType dtype) {
  if (options.precision != Precision::FP8) {
    options.opt_level = OptLevel::O0;
    options.fp8.grad_dtype = GradientStorage::Auto;
  }
  if (options.opt_level == OptLevel::O3) options.opt_level = OptLevel::O2;
  if (options.zero_stage == 1 || options.zero_stage == 2) options.zero_stage = 3;
  options.precision = Precision::FP8;
  options.fp8 = {.compute_dtype = dtype, .grad_dtype = options.fp8.grad_dtype};
  options.gradient_accumulation_steps = 1;
  return options;
}

}  // namespace

struct AdamW::Impl {
  Impl(const Runtime& runtime, std::vector<TrainedTensor> tensors, const EngineOptions& options)
      : device(runtime.device()), model(std::move(tensors)), engine(runtime, model, options) {}

  void give_values() {
    const Engine::Evaluation evaluation(engine);
    model(Holder::Job::GiveValues);
  }

  Device device;
  Holders model;
  Engine engine;
};

AdamW::AdamW(const Runtime& runtime, std::vector<TrainedTensor> tensors, const EngineOptions& options) {
  const EngineOptions adapted = without_working_weights(options, checked_dtype(tensors, runtime.device()));
  impl_ = std::make_unique<Impl>(runtime, std::move(tensors), adapted);
}

AdamW::~AdamW() = default;

double AdamW::loss_scale() const { return impl_->engine.loss_scale(); }

// Each rank's gradient counts as that of one target, so the Engine divides the sum by the ranks and the loss scale.
StepReport AdamW::step() {
  impl_->model(Holder::Job::TakeGradient);
  const auto one_target = [](const detail::LossImpl& loss) { loss.totals.set({.sum = 0, .count = 1}); };
  impl_->engine.backward(make_loss(impl_->device, &tape_of(impl_->model), one_target), {.step_targets = 1});
  StepReport report = impl_->engine.step();
  if (!report.skipped) impl_->give_values();
  return report;
}

void AdamW::save(const std::filesystem::path& folder, const Attachments& attachments) const {
  impl_->engine.save(folder, attachments);
}

Attachments AdamW::load(const std::filesystem::path& folder) {
  Attachments attachments = impl_->engine.load(folder);
  impl_->give_values();
  return attachments;
}

}  // namespace fp8train
