#include "fp8train/custom.hpp"

#include "core/check.hpp"
#include "ops/operands.hpp"
#include "ops/tape.hpp"

namespace fp8train {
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

Tensor with_backward(const Tensor& output, const std::vector<Tensor>& inputs, Backward backward) {
  require_plain("with_backward", output);
  Tensor result = output.detach();
  result.impl().amax = {};  // The user may have written to it since it was measured.
  Tape* tape = nullptr;
  for (const Tensor& input : inputs) tape = tape != nullptr ? tape : recording_tape(input);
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
