// Add, the activations and dropout.
#include "kernels/common/activations.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"
#include "kernels/two_passes.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

template <class Body>
void with_activation(Activation function, const Body& body) {
  switch (function) {
    case Activation::Relu:
      return body(activation::Relu{});
    case Activation::Gelu:
      return body(activation::Gelu{});
    case Activation::GeluTanh:
      return body(activation::GeluTanh{});
    case Activation::Silu:
      return body(activation::Silu{});
  }
}

template <class Body>
void with_gate(Activation function, const Body& body) {
  function == Activation::GeluTanh ? body(activation::GeluTanh{}) : body(activation::Silu{});
}

void drop(float* x, std::int64_t count, RandomKey key, std::uint32_t feature, float rate) {
  const std::uint32_t threshold = dropout_threshold(rate);
  const float kept = 1 / (1 - rate);
  for (std::int64_t i = 0; i < count; ++i, ++feature) x[i] *= key.bits(feature) >= threshold ? kept : 0.0F;
}

}  // namespace

void run(const Context& context, const op::Add& op) {
  const Elements a(op.a);
  const Elements b(op.b);
  const Output out(op.out, op.amax);
  for_each_strip(context, op.a.numel(), [&](std::int64_t first, std::int64_t count) {
    Strip<> sum;
    Strip<> buffer;
    a.read(first, count, sum.data);
    add_to(sum.data, b.view(first, count, buffer.data), count);
    out.write(first, count, sum.data);
  });
}

void run(const Context& context, const op::Activate& op) {
  const Elements in(op.in);
  const Output out(op.out, op.amax);
  with_activation(op.function, [&]<class Function>(Function) {
    for_each_strip(context, op.in.numel(), [&](std::int64_t first, std::int64_t count) {
      Strip<> x;
      in.read(first, count, x.data);
      for (std::int64_t i = 0; i < count; ++i) x[i] = Function::value(x[i]);
      out.write(first, count, x.data);
    });
  });
}

void run(const Context& context, const op::ActivateBackward& op) {
  const Elements in(op.in);
  const Elements out_grad(op.out_grad);
  const Output in_grad(op.in_grad, op.amax);
  with_activation(op.function, [&]<class Function>(Function) {
    for_each_strip(context, op.in.numel(), [&](std::int64_t first, std::int64_t count) {
      Strip<> x;
      Strip<> grad;
      in.read(first, count, x.data);
      out_grad.read(first, count, grad.data);
      for (std::int64_t i = 0; i < count; ++i) grad[i] *= Function::slope(x[i]);
      in_grad.write(first, count, grad.data);
    });
  });
}

void run(const Context& context, const op::Swiglu& op) {
  const Elements in(op.in);
  const Output out(op.out, op.amax);
  const Extent extent = extent_of(op.out);
  with_gate(op.function, [&]<class Function>(Function) {
    for_each_piece(context, extent, kStripSize, [&](const Piece& piece) {
      const std::int64_t first_gate = piece.first + piece.row * extent.columns;
      Strip<> gates;
      Strip<> values;
      in.read(first_gate, piece.count, gates.data);
      in.read(first_gate + extent.columns, piece.count, values.data);
      for (std::int64_t i = 0; i < piece.count; ++i) values[i] *= Function::value(gates[i]);
      out.write(piece.first, piece.count, values.data);
    });
  });
}

void run(const Context& context, const op::SwigluBackward& op) {
  const Elements in(op.in);
  const Elements out_grad(op.out_grad);
  const Output in_grad(op.in_grad, op.amax);
  const Extent extent = extent_of(op.out_grad);
  with_gate(op.function, [&]<class Function>(Function) {
    for_each_piece(context, extent, kStripSize, [&](const Piece& piece) {
      const std::int64_t first_gate = piece.first + piece.row * extent.columns;
      Strip<> gates;
      Strip<> values;
      Strip<> grads;
      in.read(first_gate, piece.count, gates.data);
      in.read(first_gate + extent.columns, piece.count, values.data);
      out_grad.read(piece.first, piece.count, grads.data);
      for (std::int64_t i = 0; i < piece.count; ++i) Function::pass_back_gated(gates[i], values[i], grads[i]);
      in_grad.write(first_gate, piece.count, gates.data);
      in_grad.write(first_gate + extent.columns, piece.count, values.data);
    });
  });
}

void run(const Context& context, const op::QuantizeSwiglu& op) {
  run_in_two_passes(op, [&](const auto& pass) { run(context, pass); });
}

void run(const Context& context, const op::QuantizeNorm& op) {
  run(context, op.norm);
  run(context, op.cast);
}

void run(const Context& context, const op::Dropout& op) {
  const Elements in(op.in);
  const Output out(op.out, op.amax);
  const op::DropoutMask& mask = op.mask;
  const bool drops = mask.rate > 0;
  const RandomKey site_key = drops ? mask.key.data()->with(mask.site) : RandomKey{};
  const auto* row_keys = drops ? data_if_defined<std::int64_t>(mask.row_keys) : nullptr;

  for_each_piece(context, extent_of(op.in), kStripSize, [&](const Piece& piece) {
    const RandomKey key = site_key.with(row_keys != nullptr ? row_keys[piece.row] : piece.row);
    Strip<> x;
    in.read(piece.first, piece.count, x.data);
    drop(x.data, piece.count, key, static_cast<std::uint32_t>(piece.column), mask.rate);
    out.write(piece.first, piece.count, x.data);
  });
}

FP8TRAIN_CPU_END
