#include "ops/projection.hpp"

#include "backend/backend.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

using Role = Fp8Casts::Role;

Operand prepare(const Projection& layer, const LayerInput& x, Role role, const CastRequest& request) {
  if (layer.casts == nullptr) return {.rows = as_matrix(x.computed())};
  return layer.casts->cast(x, layer.fp8_layer, role, request);
}

Operand prepare(const Projection& layer, const PendingSwiglu& swiglu, Role role, const CastRequest& request) {
  return layer.casts->cast(swiglu, layer.fp8_layer, role, request);
}

Tensor working_weight(const Projection& layer) {
  return layer.weight->values(layer.casts != nullptr ? WeightForm::Fp8 : WeightForm::Plain);
}

template <class Source>
Operand project(const Projection& layer, const Source& x, const Tensor& out, Tape::Mode mode) {
  using enum Tape::Mode;
  const bool keep = layer.weight->trainable() && (mode == Record || mode == Recompute);
  Operand input = prepare(layer, x, Role::Input, {.columns = keep, .observe = mode == Record || mode == Forget});
  backend_of(out).run(
      op::Matmul{.a = input.rows, .b = working_weight(layer), .bias = plain_values(layer.bias), .out = out});
  if (!keep || input.transposed.defined()) input.rows = {};
  return input;
}

template <class Source>
void project_back(const Projection& layer, const Operand& x, const Source& out_grad, const Tensor& in_grad) {
  Weight& weight = *layer.weight;
  const Operand dy = prepare(layer, out_grad, Role::OutputGradient, {.columns = weight.trainable(), .observe = true});
  Backend& backend = backend_of(dy.rows);
  if (in_grad.defined()) {
    const Tensor transpose = layer.casts != nullptr ? weight.kept_transpose() : Tensor();
    backend.run(op::Matmul{.a = dy.rows,
                           .b = transpose.defined() ? transpose : working_weight(layer),
                           .b_transposed = !transpose.defined(),
                           .out = in_grad,
                           .is_gradient = true});
  }
  if (weight.trainable()) {
    const Weight::Scratch scratch = weight.gradient_scratch();
    const bool copies = dy.transposed.defined();
    backend.run(op::Matmul{.a = copies ? dy.transposed : dy.rows,
                           .b = copies ? x.transposed : x.rows,
                           .a_transposed = !copies,
                           .b_transposed = !copies,
                           .out = scratch.sum,
                           .accumulate = !scratch.fresh,
                           .is_gradient = true});
  }
}

}  // namespace

Operand Projection::forward(const LayerInput& x, const Tensor& out, Tape::Mode mode) const {
  return project(*this, x, out, mode);
}

void Projection::backward(const Operand& x, const Tensor& out_grad, const Tensor& in_grad) const {
  if (const Tensor sums = gradient_sum(bias); sums.defined()) {
    backend_of(out_grad).run(op::ColumnSums{.in = out_grad, .sums = sums});
  }
  project_back(*this, x, LayerInput{out_grad}, in_grad);
}

// A bias's gradient is summed from the values before the cast.
bool Projection::fuses(Role role) const {
  return casts != nullptr && casts->fuses(fp8_layer, role) && (role == Role::Input || !is_trainable(bias));
}

Operand Projection::forward(const PendingSwiglu& x, const Tensor& out, Tape::Mode mode) const {
  return project(*this, x, out, mode);
}

void Projection::backward(const Operand& x, const PendingSwiglu& out_grad, const Tensor& in_grad) const {
  project_back(*this, x, out_grad, in_grad);
}

}  // namespace fp8train
