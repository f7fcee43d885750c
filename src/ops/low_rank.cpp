#include "ops/low_rank.hpp"

#include "backend/backend.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

std::int64_t width_of(const LowRank& layer) { return layer.a->shape()[0]; }

/// [out_features, adapters × rank].
Tensor spread_b(const LowRank& layer) {
  Tensor b = layer.b->values(WeightForm::Plain);
  if (!layer.rows_of_b.defined()) return b;
  return gather_rows(b, layer.rows_of_b).reshape({layer.out_features, width_of(layer)});
}

/// Runs a matmul into the narrow middle of the layer, which is where scaling costs least.
Tensor scaled_matmul(const LowRank& layer, op::Matmul matmul) {
  const Shape shape = {matmul.a.size(0), width_of(layer)};
  matmul.out = Tensor::empty(matmul.a.device(), shape, DType::F32);
  Backend& backend = backend_of(matmul.a);
  backend.run(matmul);

  const Tensor scaled = matmul.out.reshape(shape);
  scaled.impl().scaling = Scaling::PerTensor;
  scaled.impl().scales = layer.scale;
  Tensor out = Tensor::empty(scaled.device(), shape, matmul.a.dtype());
  backend.run(op::Convert{.in = scaled, .out = out});
  return out;
}

/// Sums over the rows of a matmul's input and of its output's gradient.
void weight_gradient(const Tensor& out_grad, const Tensor& in, const Weight::Scratch& scratch) {
  backend_of(in).run(op::Matmul{.a = out_grad,
                                .b = in,
                                .a_transposed = true,
                                .b_transposed = true,
                                .out = scratch.sum,
                                .accumulate = !scratch.fresh});
}

void add_gradient_of_b(const LowRank& layer, const Tensor& out_grad, const Tensor& middle) {
  if (!layer.rows_of_b.defined()) return weight_gradient(out_grad, middle, layer.b->gradient_scratch());
  const Tensor spread = Tensor::empty(middle.device(), {layer.out_features, width_of(layer)}, DType::F32);
  weight_gradient(out_grad, middle, {.sum = spread, .fresh = true});
  backend_of(middle).run(op::ScatterAddRows{.rows = spread.reshape({layer.rows_of_b.numel(), layer.b->shape()[1]}),
                                            .indices = layer.rows_of_b,
                                            .table = gradient_sum(layer.b)});
}

}  // namespace

Tensor low_rank(Tape& tape, const LowRank& layer, const Tensor& x) {
  const Tensor in = as_matrix(x);
  const Tensor middle = scaled_matmul(layer, {.a = in, .b = layer.a->values(WeightForm::Plain)});
  Tensor out = Tensor::empty(x.device(), with_columns(x.shape(), layer.out_features), x.dtype());
  backend_of(x).run(op::Matmul{.a = middle, .b = spread_b(layer), .out = as_matrix(out)});
  if (!tape.recording()) return out;

  tape.record(out, [layer, in, middle, to_x = Edge(x)](const Tensor& gradient) {
    const Tensor out_grad = as_matrix(gradient);
    if (layer.b->trainable()) add_gradient_of_b(layer, out_grad, middle);
    const Tensor middle_grad = scaled_matmul(layer, {.a = out_grad, .b = spread_b(layer), .b_transposed = true});
    if (layer.a->trainable()) weight_gradient(middle_grad, in, layer.a->gradient_scratch());
    if (!to_x) return;
    const Tensor in_grad = empty_like(in);
    backend_of(in).run(
        op::Matmul{.a = middle_grad, .b = layer.a->values(WeightForm::Plain), .b_transposed = true, .out = in_grad});
    to_x.add(in_grad);
  });
  return out;
}

}  // namespace fp8train
