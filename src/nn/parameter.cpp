#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "fp8train/custom.hpp"
#include "kernels/common/random.hpp"
#include "nn/layer_support.hpp"
#include "nn/module_impl.hpp"
#include "nn/parameter_impl.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

constexpr std::size_t kLeastInParallel = 1 << 14;

/// An initialiser that makes each element from two independent numbers, uniform in (0, 1).
template <class Transform>
Initializer from_uniform_pairs(Transform transform) {
  return [transform](const InitialValues& request) {
    const auto to_unit = [](std::uint64_t bits) { return (static_cast<float>(bits & 0x7fffff) + 0.5F) * 0x1p-23F; };
#pragma omp parallel for num_threads(request.threads) if (request.values.size() > kLeastInParallel)
    for (std::size_t i = 0; i < request.values.size(); ++i) {
      const std::uint64_t bits = RandomKey{request.seed}.with(request.first + i).value;
      request.values[i] = transform(to_unit(bits), to_unit(bits >> 32));
    }
  };
}

detail::ParameterImpl& unbound(const Parameter& parameter, std::string_view function) {
  if (!parameter.impl().weight.expired()) {
    fail<UsageError>("{}: an Engine already holds this parameter; call it before making the Engine", function);
  }
  return parameter.impl();
}

}  // namespace

Initializer init::constant(float value) {
  return [value](const InitialValues& request) { std::fill(request.values.begin(), request.values.end(), value); };
}

Initializer init::normal(float deviation) {
  return from_uniform_pairs([deviation](float radius, float angle) {  // Box and Muller's transform.
    return deviation * std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * angle);
  });
}

Initializer init::uniform(float bound) {
  return from_uniform_pairs([bound](float unit, float /*unused*/) { return bound * (2 * unit - 1); });
}

Parameter::Parameter(Shape shape, Initializer initializer) : impl_(std::make_shared<detail::ParameterImpl>()) {
  numel_of(shape);  // Refuses a shape that is negative or too large.
  impl_->shape = std::move(shape);
  set_initializer(std::move(initializer));
}

detail::ParameterImpl& Parameter::impl() const {
  if (!impl_) fail<UsageError>("the parameter is not defined");
  return *impl_;
}

const Shape& Parameter::shape() const { return impl().shape; }

std::int64_t Parameter::numel() const { return numel_of(shape()); }

void Parameter::set_initializer(Initializer initializer) const {
  if (!initializer) fail<UsageError>("a parameter's initialiser cannot be empty");
  unbound(*this, "set_initializer").initializer = std::move(initializer);
}

void Parameter::freeze() const { unbound(*this, "freeze").frozen = true; }

Tensor parameter_values(const ModuleBase& module, const Parameter& parameter) {
  Tape& tape = tape_of(module);
  const auto is_it = [&](const NamedParameter& member) { return member.parameter == parameter; };
  if (module.impl().kind == detail::ModuleImpl::Kind::Linear || std::ranges::none_of(module.impl().parameters, is_it)) {
    fail<UsageError>("parameter_values: {} must be a module of your own that registered the parameter",
                     name_of(module));
  }
  Weight* weight = weight_of(parameter);
  Tensor values = weight->values(WeightForm::Plain).detach();
  if (tape.recording() && weight->trainable()) {
    tape.record(values, [weight](const Tensor& gradient) {
      const Tensor sum = gradient_sum(weight);
      backend_of(sum).run(op::Add{.a = sum, .b = gradient.to(DType::F32), .out = sum});
    });
  }
  return values;
}

}  // namespace fp8train
