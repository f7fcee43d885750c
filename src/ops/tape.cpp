#include "ops/tape.hpp"

#include <utility>

#include "core/check.hpp"
#include "core/device_memory.hpp"
#include "core/tensor_impl.hpp"
#include "fp8train/custom.hpp"
#include "fp8train/ops.hpp"
#include "ops/operands.hpp"

namespace fp8train {

struct TapeSlot final : GradientSlot {
  void record_copy(const Tensor& source, std::int64_t first, const Tensor& copy) override {
    Tape* recorder = recording_tape(source);
    if (recorder == nullptr) return;
    recorder->record(copy, [to_source = Edge(source), first, numel = source.numel(),
                            dtype = source.dtype()](const Tensor& copy_grad) {
      if (copy_grad.numel() == numel)
        return to_source.add(copy_grad.dtype() == dtype ? copy_grad : copy_grad.to(dtype));
      const Tensor padded = Tensor::zeros(copy_grad.device(), {numel}, dtype);
      padded.device().memory().convert(copy_grad.reshape({copy_grad.numel()}),
                                       padded.slice(first, first + copy_grad.numel()));
      to_source.add(padded);
    });
  }

  std::weak_ptr<Tape> tape;
  std::int64_t pass = 0;
  Tensor gradient;
};

Edge::Edge(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.impl().gradient) return;
  slot_ = std::static_pointer_cast<TapeSlot>(tensor.impl().gradient);
  shape_ = tensor.shape();
  const std::shared_ptr<Tape> tape = slot_->tape.lock();
  if (!tape || tape->pass() != slot_->pass) {
    fail<UsageError>(
        "{} was computed before the last backward() or step(), so no gradient can reach it; call detach() "
        "to use its values",
        describe(tensor));
  }
}

void Edge::add(const Tensor& gradient) const {
  if (!slot_ || !gradient.defined()) return;
  Tensor& sum = slot_->gradient;
  // Never in place: one gradient tensor may lie in several slots.
  sum = sum.defined() ? fp8train::add(sum, gradient.reshape(sum.shape())) : gradient;
}

Tensor Edge::take() const {
  if (!slot_ || !slot_->gradient.defined()) return {};
  return std::exchange(slot_->gradient, {}).reshape(shape_);  // A view may have contributed in its own shape.
}

Edge Tape::watch(const Tensor& output) {
  if (output.defined()) {
    const auto slot = std::make_shared<TapeSlot>();
    slot->tape = weak_from_this();
    slot->pass = pass_;
    output.impl().gradient = slot;
  }
  return Edge(output);
}

void Tape::record(std::function<void()> backward) { stack_.push_back(std::move(backward)); }

void Tape::record(const Tensor& output, std::function<void(const Tensor&)> backward) {
  record([edge = watch(output), backward = std::move(backward)] {
    if (const Tensor gradient = edge.take(); gradient.defined()) backward(gradient);
  });
}

void Tape::run_backward() {
  while (!stack_.empty()) {
    const std::function<void()> backward = std::move(stack_.back());
    stack_.pop_back();
    backward();
  }
  clear();
}

void Tape::clear() {
  stack_.clear();
  ++pass_;
}

Tape* recording_tape(const Tensor& input) {
  const auto* slot = static_cast<const TapeSlot*>(input.impl().gradient.get());
  Tape* tape = slot != nullptr ? slot->tape.lock().get() : nullptr;
  return tape != nullptr && tape->recording() ? tape : nullptr;
}

namespace {

/// An input without its values, which only the user's backward may need.
struct Input {
  Edge edge;
  Shape shape;
  DType dtype;
};

void pass_on(const std::vector<Tensor>& gradients, const std::vector<Input>& inputs, const Device& device) {
  if (gradients.size() != inputs.size()) {
    fail<UsageError>("with_backward: the backward gave {} gradients for {} inputs", gradients.size(), inputs.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& gradient = gradients[i];
    if (!gradient.defined()) continue;
    require_device("with_backward", gradient, device);
    if (gradient.shape() != inputs[i].shape || gradient.dtype() != inputs[i].dtype) {
      fail<UsageError>("with_backward: input {} is {} {}, but its gradient is {}", i, to_string(inputs[i].dtype),
                       describe(inputs[i].shape), describe(gradient));
    }
    inputs[i].edge.add(gradient.detach());
  }
}

}  // namespace

Tape* recording_tape(const Tensor& input, Tape* found) {
  Tape* own = input.defined() ? recording_tape(input) : nullptr;
  if (own != nullptr && found != nullptr && own != found) {
    fail<UsageError>("{} awaits a gradient from another Engine; call that Engine's model under an Engine::Evaluation",
                     describe(input));
  }
  return own != nullptr ? own : found;
}

Tensor with_backward(const Tensor& output, const std::vector<Tensor>& inputs, Backward backward) {
  require_plain("with_backward", output);
  Tensor result = output.detach();
  result.impl().amax = {};  // The user may have written to it since it was measured.
  Tape* tape = nullptr;
  for (const Tensor& input : inputs) tape = recording_tape(input, tape);
  if (tape == nullptr) return result;

  std::vector<Input> sources;
  sources.reserve(inputs.size());
  for (const Tensor& input : inputs) sources.push_back({Edge(input), input.shape(), input.dtype()});
  tape->record(result, [sources, backward = std::move(backward)](const Tensor& gradient) {
    pass_on(backward(gradient), sources, gradient.device());
  });
  return result;
}

}  // namespace fp8train
