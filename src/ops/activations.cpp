#include "backend/backend.hpp"
#include "core/check.hpp"
#include "ops/differentiable.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

Tensor gated_unit(std::string_view name, Activation function, const Tensor& x) {
  require_plain(name, x);
  if (columns_of(x) % 2 != 0)
    fail<UsageError>("{}: the rows of {} do not divide into gates and values", name, describe(x));
  Tensor out = Tensor::empty(x.device(), with_columns(x.shape(), columns_of(x) / 2), x.dtype());
  backend_of(x).run(op::Swiglu{.function = function, .in = x, .out = out, .amax = attach_amax(out)});

  if (Tape* tape = recording_tape(x)) {
    tape->record(out, [x, function, to_x = Edge(x)](const Tensor& out_grad) {
      const Tensor in_grad = empty_like(x);
      backend_of(x).run(op::SwigluBackward{
          .function = function, .in = x, .out_grad = out_grad, .in_grad = in_grad, .amax = attach_amax(in_grad)});
      to_x.add(in_grad);
    });
  }
  return out;
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b) {
  require_alike("add", a, b);
  Tensor out = empty_like(a);
  backend_of(a).run(op::Add{.a = a, .b = b, .out = out, .amax = attach_amax(out)});

  if (Tape* tape = recording_tape(b, recording_tape(a))) {
    tape->record(out, [to_a = Edge(a), to_b = Edge(b)](const Tensor& out_grad) {
      to_a.add(out_grad);
      to_b.add(out_grad);
    });
  }
  return out;
}

Tensor activate(const Tensor& x, Activation activation) {
  require_plain("activate", x);
  Tensor out = empty_like(x);
  backend_of(x).run(op::Activate{.function = activation, .in = x, .out = out, .amax = attach_amax(out)});

  if (Tape* tape = recording_tape(x)) {
    tape->record(out, [x, activation, to_x = Edge(x)](const Tensor& out_grad) {
      const Tensor in_grad = empty_like(x);
      backend_of(x).run(op::ActivateBackward{
          .function = activation, .in = x, .out_grad = out_grad, .in_grad = in_grad, .amax = attach_amax(in_grad)});
      to_x.add(in_grad);
    });
  }
  return out;
}

Tensor swiglu(const Tensor& x) { return gated_unit("swiglu", Activation::Silu, x); }

Tensor geglu(const Tensor& x) { return gated_unit("geglu", Activation::GeluTanh, x); }

Tensor dropout(const Tensor& x, const op::DropoutMask& mask) {
  require_plain("dropout", x);
  if (mask.rate == 0) return x;
  Tensor out = empty_like(x);
  backend_of(x).run(op::Dropout{.mask = mask, .in = x, .out = out, .amax = attach_amax(out)});

  if (Tape* tape = recording_tape(x)) {
    tape->record(out, [mask, to_x = Edge(x)](const Tensor& out_grad) { to_x.add(dropout(out_grad, mask)); });
  }
  return out;
}

}  // namespace fp8train
