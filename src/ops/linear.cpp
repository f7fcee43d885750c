#include "ops/linear.hpp"

#include <algorithm>

#include "backend/backend.hpp"
#include "fp8train/ops.hpp"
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

bool casts_weight(const Projection& layer) {
  return layer.casts != nullptr && layer.casts->recipe().casts_weights_on_use();
}

Tensor working_weight(const Projection& layer) {
  if (casts_weight(layer))
    return layer.casts->cast_weight(layer.weight->values(WeightForm::Plain), /*transposed=*/false);
  return layer.weight->values(layer.casts != nullptr ? WeightForm::Fp8 : WeightForm::Plain);
}

/// The weight's transpose, if the scales call for one or its owner keeps one.
Tensor transposed_weight(const Projection& layer) {
  if (casts_weight(layer))
    return layer.casts->cast_weight(layer.weight->values(WeightForm::Plain), /*transposed=*/true);
  return layer.casts != nullptr ? layer.weight->kept_transpose() : Tensor();
}

template <class Source>
Operand project(const Projection& layer, const Source& x, const Tensor& out, Tape::Mode mode) {
  using enum Tape::Mode;
  const bool keep = layer.weight->trainable() && (mode == Record || mode == Recompute);
  Operand input = prepare(layer, x, Role::Input, {.columns = keep, .observe = mode == Record || mode == Forget});
  backend_of(out).run(op::Matmul{.a = input.rows,
                                 .b = working_weight(layer),
                                 .bias = plain_values(layer.bias),
                                 .out = out,
                                 .fixed_point = layer.fixed_point});
  if (!keep || input.transposed.defined()) input.rows = {};
  return input;
}

template <class Source>
void project_back(const Projection& layer, const Operand& x, const Source& out_grad, const Tensor& in_grad) {
  Weight& weight = *layer.weight;
  const Operand dy = prepare(layer, out_grad, Role::OutputGradient, {.columns = weight.trainable(), .observe = true});
  Backend& backend = backend_of(dy.rows);
  if (in_grad.defined()) {
    const Tensor transpose = transposed_weight(layer);
    backend.run(op::Matmul{.a = dy.rows,
                           .b = transpose.defined() ? transpose : working_weight(layer),
                           .b_transposed = !transpose.defined(),
                           .out = in_grad,
                           .is_gradient = true,
                           .fixed_point = layer.fixed_point});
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
                           .is_gradient = true,
                           .fixed_point = layer.fixed_point});
  }
}

Tensor empty_output(const Projection& layer, const Tensor& x, DType dtype) {
  return Tensor::empty(x.device(), with_columns(x.shape(), layer.out_features()), dtype);
}

/// `out_grad` gives the rows and the dtype.
Tensor empty_input_gradient(const Projection& layer, const Tensor& out_grad) {
  return Tensor::empty(out_grad.device(), {rows_of(out_grad), layer.in_features()}, out_grad.dtype());
}

Tensor rows_in(const LinearGroup& group, const Tensor& all) {
  return all.defined() ? all.detach().slice(group.begin, group.end) : all;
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

Tensor linear(Tape& tape, const Projection& layer, const LayerInput& x, std::optional<DType> out_dtype) {
  const DType dtype = x.tensor.dtype();
  Tensor out = empty_output(layer, x.tensor, out_dtype.value_or(dtype));
  const Operand saved = layer.forward(x, as_matrix(out), tape.mode);
  if (!tape.recording()) return out;

  if (const Edge to_x(x.tensor); to_x || layer.trainable()) {
    tape.record(out, [layer, saved, to_x, dtype](const Tensor& gradient) {
      const Tensor out_grad = gradient.dtype() == dtype ? gradient : gradient.to(dtype);
      const Tensor in_grad = to_x ? empty_input_gradient(layer, out_grad) : Tensor();
      layer.backward(saved, as_matrix(out_grad), in_grad);
      to_x.add(in_grad);
    });
  }
  return out;
}

Tensor grouped_linear(Tape& tape, const std::vector<LinearGroup>& groups, const Tensor& x, std::int64_t out_features) {
  Tensor out = Tensor::empty(x.device(), {x.size(0), out_features}, x.dtype());
  std::vector<Operand> saved;
  saved.reserve(groups.size());
  for (const LinearGroup& group : groups)
    saved.push_back(group.layer.forward(LayerInput{rows_in(group, x)}, rows_in(group, out), tape.mode));
  if (!tape.recording()) return out;

  const auto trains = [](const LinearGroup& group) { return group.layer.trainable(); };
  if (const Edge to_x(x); to_x || std::ranges::any_of(groups, trains)) {
    tape.record(out, [groups, saved = std::move(saved), to_x, shape = x.shape()](const Tensor& out_grad) {
      const Tensor in_grad = to_x ? Tensor::empty(out_grad.device(), shape, out_grad.dtype()) : Tensor();
      for (std::size_t i = 0; i < groups.size(); ++i)
        groups[i].layer.backward(saved[i], rows_in(groups[i], out_grad), rows_in(groups[i], in_grad));
      to_x.add(in_grad);
    });
  }
  return out;
}

Tensor gated_mlp(Tape& tape, const Projection& gate_up, const Projection& down, const LayerInput& x) {
  if (!gate_up.trainable() || !gate_up.fuses(Fp8Casts::Role::OutputGradient) || !down.fuses(Fp8Casts::Role::Input)) {
    return linear(tape, down, {swiglu(linear(tape, gate_up, x))});
  }
  const Tensor inner = as_matrix(empty_output(gate_up, x.tensor, x.tensor.dtype()));
  const Operand saved_x = gate_up.forward(x, inner, tape.mode);
  Tensor out = empty_output(down, x.tensor, x.tensor.dtype());
  const Operand saved_gated = down.forward(PendingSwiglu{.in = inner}, as_matrix(out), tape.mode);
  if (!tape.recording()) return out;

  tape.record(out, [gate_up, down, inner, saved_x, saved_gated, to_x = Edge(x.tensor)](const Tensor& out_grad) {
    const Tensor gated_grad = empty_input_gradient(down, out_grad);
    down.backward(saved_gated, as_matrix(out_grad), gated_grad);
    const Tensor in_grad = to_x ? empty_input_gradient(gate_up, out_grad) : Tensor();
    gate_up.backward(saved_x, PendingSwiglu{.in = inner, .out_grad = gated_grad}, in_grad);
    to_x.add(in_grad);
  });
  return out;
}

}  // namespace fp8train
