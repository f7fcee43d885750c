#include <algorithm>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "core/scoped_value.hpp"
#include "nn/model_plan.hpp"
#include "nn/module_impl.hpp"

namespace fp8train {
namespace {

void check_new_member(const detail::ModuleImpl& module, const std::string& name) {
  if (!module.owner.expired()) fail<UsageError>("cannot register '{}': an Engine already holds the module", name);
  const auto child_has_it = [&](const auto& child) { return child.first == name; };
  const auto parameter_has_it = [&](const NamedParameter& parameter) { return parameter.name == name; };
  if (name.empty() || std::ranges::any_of(module.children, child_has_it) ||
      std::ranges::any_of(module.parameters, parameter_has_it)) {
    fail<UsageError>("cannot register '{}': a member needs a name of its own", name);
  }
}

bool contains(const detail::ModuleImpl& tree, const detail::ModuleImpl& module) {
  return &tree == &module ||
         std::ranges::any_of(tree.children, [&](const auto& child) { return contains(*child.second, module); });
}

}  // namespace

ModelContext& detail::ModuleImpl::context() const {
  const std::shared_ptr<ModelContext> context = owner.lock();
  if (!context) {
    fail<UsageError>(
        "a module was called that no Engine holds; give the model to an Engine first, and name each "
        "member with register_module()");
  }
  return *context;
}

bool detail::ModuleImpl::recomputes() const {
  return context().gradient_checkpointing && place.is_block && context().tape->mode == Tape::Mode::Record;
}

ModuleBase::ModuleBase() : impl_(std::make_unique<detail::ModuleImpl>()) { impl_->self = this; }

ModuleBase::~ModuleBase() = default;

detail::ModuleListBase::ModuleListBase() { impl().kind = ModuleImpl::Kind::List; }

std::size_t detail::ModuleListBase::checked(std::size_t index) const {
  const std::size_t size = impl().children.size();
  if (index >= size) fail<UsageError>("a ModuleList of {} blocks has no block {}", size, index);
  return index;
}

void ModuleBase::register_module(std::string name, ModuleBase& child) {
  check_new_member(*impl_, name);
  if (contains(child.impl(), *impl_)) fail<UsageError>("cannot register '{}': a module cannot contain itself", name);
  impl_->children.emplace_back(std::move(name), &child.impl());
}

void ModuleBase::register_parameter(std::string name, const Parameter& parameter) {
  check_new_member(*impl_, name);
  if (!parameter.defined()) fail<UsageError>("cannot register '{}': the parameter is not defined", name);
  impl_->parameters.push_back({std::move(name), parameter});
}

std::vector<NamedParameter> ModuleBase::parameters() const {
  std::vector<NamedParameter> parameters;
  for (PlannedParameter& planned : plan_model(*impl_, Precision::FP32, {}).parameters) {
    parameters.push_back({std::move(planned.name), std::move(planned.parameter)});
  }
  return parameters;
}

bool ModuleBase::awaits_gradient(const Tensor& x) { return x.defined() && recording_tape(x) != nullptr; }

// The backward pass runs in reverse, so what the end of a call records comes first there, and what its start records
// last.

ModuleBase::Call::Call(const ModuleBase& module, bool backward_reads)
    : module_(module.impl()), backward_reads_(backward_reads || !module_.children.empty() || recomputes()) {
  ModelContext& context = module_.context();
  for (const UnitUse& use : module_.place.units) {
    context.store.acquire(use, context.tape->mode);
    if (!context.tape->recording()) continue;
    context.store.expect_backward(use.unit);
    context.tape->record([&store = context.store, &use] { store.finish_backward(use.unit); });
  }
  backend_of(context.device).begin_capture_region();
}

ModuleBase::Call::~Call() {
  const std::shared_ptr<ModelContext> context = module_.owner.lock();
  ParameterStore& store = context->store;
  const bool recording = context->tape->recording();
  backend_of(context->device).end_capture_region();
  for (const UnitUse& use : module_.place.units) {
    if (recording) context->tape->record([&store, &use, reads = backward_reads_] { store.reacquire(use, reads); });
    store.release(use.unit, recording && backward_reads_);
  }
  if (module_.place.name.empty()) store.end_forward();
}

bool ModuleBase::Call::recomputes() const { return module_.recomputes(); }

void ModuleBase::Call::refuse_recomputation() const {
  if (!recomputes()) return;
  fail<UsageError>(
      "gradient_checkpointing cannot recompute '{}': a block's forward() must return a Tensor or a Residual, or a "
      "struct with tensors(), and take "
      "arguments that can be copied",
      module_.place.name);
}

std::function<void()> ModuleBase::Call::offload(const std::vector<Tensor*>& inputs) const {
  ModelContext& context = module_.context();
  return context.activation_offloading ? context.offloader.offload(inputs) : nullptr;
}

void ModuleBase::Call::run_without_saving(const std::function<void()>& forward) const {
  const ScopedValue scope(module_.context().tape->mode, Tape::Mode::Forget);
  forward();
}

void ModuleBase::Call::recompute_for(const std::vector<Tensor*>& outputs,
                                     std::function<std::vector<Tensor>()> forward) const {
  Tape& tape = *module_.context().tape;
  std::vector<Edge> edges;
  for (Tensor* output : outputs) {
    if (output->defined()) *output = output->detach();
    edges.push_back(tape.watch(*output));
  }

  // The repetition records on top of the stack, so its backward runs next. It reads the very tensors that the first
  // run read, so their gradients go where they would have gone without it.
  tape.record([&tape, edges = std::move(edges), forward = std::move(forward)] {
    std::vector<Tensor> gradients(edges.size());
    std::ranges::transform(edges, gradients.begin(), &Edge::take);
    if (std::ranges::none_of(gradients, &Tensor::defined)) return;
    const ScopedValue scope(tape.mode, Tape::Mode::Recompute);
    const std::vector<Tensor> again = forward();
    for (std::size_t i = 0; i < again.size(); ++i) Edge(again[i]).add(gradients.at(i));
  });
}

}  // namespace fp8train
