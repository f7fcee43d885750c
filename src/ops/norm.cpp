#include "backend/backend.hpp"
#include "fp8train/math.hpp"
#include "ops/differentiable.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

Tensor factors_of(const Norm& norm, const Tensor& x) {
  const Tensor weight =
      norm.weight != nullptr ? plain_values(norm.weight) : Tensor::zeros(x.device(), {columns_of(x)}, DType::F32);
  return norm.adds_one ? weight + 1 : weight;
}

}  // namespace

PendingResidual add_norm(Tape& tape, const Norm& norm, const Residual& x) {
  const bool adds = x.stream.defined();
  const Tensor sum = adds ? empty_like(x.branch) : x.branch;
  const Tensor out = empty_like(x.branch);
  const Tensor moments = Tensor::empty(out.device(), {rows_of(out), 2}, DType::F32);
  const op::AddNorm operation{.in = x.branch,
                              .stream = x.stream,
                              .weight = factors_of(norm, out),
                              .bias = plain_values(norm.bias),
                              .epsilon = norm.epsilon,
                              .centred = norm.centred,
                              .sum = adds ? sum : Tensor(),
                              .out = out,
                              .moments = moments,
                              .amax = attach_amax(out)};
  const LayerInput branch{.tensor = out, .norm = operation};
  if (!tape.recording()) return {.stream = sum, .branch = branch};

  const Edge to_branch(x.branch);
  const Edge to_stream(x.stream);
  if (!to_branch && !to_stream && !is_trainable(norm.weight) && !is_trainable(norm.bias))
    return {.stream = sum, .branch = branch};

  // The new stream has a slot of its own even when it is only the input again, so that one kernel adds both gradients.
  const Tensor stream = sum.detach();
  tape.record([=, from_stream = tape.watch(stream), from_out = tape.watch(out)] {
    Tensor in_grad = from_stream.take();
    if (const Tensor out_grad = from_out.take(); out_grad.defined()) {
      const Tensor sum_grad = std::exchange(in_grad, empty_like(sum));
      backend_of(sum).run(op::AddNormBackward{.sum = sum,
                                              .moments = moments,
                                              .weight = factors_of(norm, sum),
                                              .centred = norm.centred,
                                              .out_grad = out_grad,
                                              .sum_grad = sum_grad,
                                              .in_grad = in_grad,
                                              .weight_grad = gradient_sum(norm.weight),
                                              .bias_grad = gradient_sum(norm.bias),
                                              .amax = attach_amax(in_grad)});
    }
    to_branch.add(in_grad);
    to_stream.add(in_grad);
  });
  return {.stream = stream, .branch = branch};
}

}  // namespace fp8train
