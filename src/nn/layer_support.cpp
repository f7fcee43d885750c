#include "nn/layer_support.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "nn/module_impl.hpp"
#include "nn/name_pattern.hpp"
#include "nn/parameter_impl.hpp"
#include "ops/cross_entropy.hpp"
#include "ops/differentiable.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

float checked_softcap(const LogitOptions& options) {
  if (!std::isfinite(options.softcap) || options.softcap < 0)
    fail<UsageError>("a softcap cannot be {}", options.softcap);
  return options.softcap;
}

}  // namespace

std::string_view name_of(const ModuleBase& module) {
  const std::string& name = module.impl().place.name;
  return name.empty() ? std::string_view("the model") : name;
}

Tape& tape_of(const ModuleBase& module) { return *module.impl().context().tape; }

Weight* weight_of(const Parameter& parameter) {
  return parameter.defined() ? parameter.impl().weight.lock().get() : nullptr;
}

Tensor vector_of(const ModuleBase& module, const Parameter& vector) {
  return vector_of(tape_of(module), *weight_of(vector));
}

Projection projection_of(const Linear& layer) {
  const std::optional<int> fp8_layer = layer.impl().place.fp8_layer;
  return {.weight = weight_of(layer.weight()),
          .bias = weight_of(layer.bias()),
          .casts = fp8_layer ? &layer.impl().context().casts : nullptr,
          .fp8_layer = fp8_layer.value_or(0)};
}

Tensor input_of(const ModuleBase& module, const Tensor& x) {
  const ModelContext& context = module.impl().context();
  require_plain(name_of(module), x);
  require_device(name_of(module), x, context.device);
  if (context.tape->training()) recording_tape(x, context.tape.get());  // Refuses a tensor of another Engine.
  return x.dtype() == context.compute_dtype ? x : x.to(context.compute_dtype);
}

// A head is left out of FP8, but need not be far more exact than the FP8 layers before it.
Head head_of(const Linear& layer, const LogitOptions& options) {
  const ModelContext& context = layer.impl().context();
  Head head{.layer = projection_of(layer), .softcap = checked_softcap(options), .small_chunks = context.least_memory};
  head.layer.fixed_point = !context.casts.layers().empty();
  return head;
}

Tensor checked_input(const Linear& layer, const Tensor& x) {
  Tensor input = input_of(layer, x);
  require_features(name_of(layer), x, layer.weight().shape()[1]);
  return input;
}

Tensor softcapped(const Tensor& logits, const LogitOptions& options) {
  const float cap = checked_softcap(options);
  return cap > 0 ? cap * tanh(logits / cap) : logits;
}

Initializer fan_in_uniform(std::int64_t in_features) {
  return init::uniform(1 / std::sqrt(static_cast<float>(std::max<std::int64_t>(in_features, 1))));
}

op::DropoutMask mask_of(const ModuleBase& module, float rate) {
  const ModelContext& context = module.impl().context();
  if (!context.tape->training()) return {};
  return {.rate = rate, .site = hash_name(module.impl().place.name), .key = context.micro_batch_key};
}

op::DropoutMask mask_of(const ModuleBase& module, float rate, const Sequences& sequences) {
  const ModelContext& context = module.impl().context();
  if (!context.tape->training()) return {};
  op::DropoutMask mask = mask_of(module, rate);
  mask.row_keys = sequences.token_keys();
  if (sequences.has_step_keys()) mask.key = context.step_key;
  return mask;
}

}  // namespace fp8train
