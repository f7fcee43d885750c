#include "ops/differentiable.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

Tensor empty_output(const Projection& layer, const Tensor& x) {
  return Tensor::empty(x.device(), with_columns(x.shape(), layer.out_features()), x.dtype());
}

/// `out_grad` gives the rows and the dtype.
Tensor empty_input_gradient(const Projection& layer, const Tensor& out_grad) {
  return Tensor::empty(out_grad.device(), {rows_of(out_grad), layer.in_features()}, out_grad.dtype());
}

}  // namespace

Tensor linear(Tape& tape, const Projection& layer, const LayerInput& x) {
  Tensor out = empty_output(layer, x.tensor);
  const Operand saved = layer.forward(x, as_matrix(out), tape.mode);
  if (!tape.recording()) return out;

  if (const Edge to_x(x.tensor); to_x || layer.trainable()) {
    tape.record(out, [layer, saved, to_x](const Tensor& out_grad) {
      const Tensor in_grad = to_x ? empty_input_gradient(layer, out_grad) : Tensor();
      layer.backward(saved, as_matrix(out_grad), in_grad);
      to_x.add(in_grad);
    });
  }
  return out;
}

Tensor gated_mlp(Tape& tape, const Projection& gate_up, const Projection& down, const LayerInput& x) {
  if (!gate_up.trainable() || !gate_up.fuses(Fp8Casts::Role::OutputGradient) || !down.fuses(Fp8Casts::Role::Input)) {
    return linear(tape, down, {swiglu(linear(tape, gate_up, x))});
  }
  const Tensor inner = as_matrix(empty_output(gate_up, x.tensor));
  const Operand saved_x = gate_up.forward(x, inner, tape.mode);
  Tensor out = empty_output(down, x.tensor);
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
