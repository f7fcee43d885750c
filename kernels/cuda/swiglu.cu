// SwiGLU and GeGLU. A thread takes a run of gates and the run that they gate.
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace fp8train::cuda {
namespace {

/// `pieces` cut the output, whose rows have `width` elements.
template <class Format, class Logit, class Code = CodeOf<Format>>
__global__ void __launch_bounds__(kThreads)
    swiglu(Pieces<kPackSize<Format>> pieces, std::int64_t width, const Code* in, Code* out, Magnitude* amax) {
  const Piece piece = pieces[thread_index()];
  const std::int64_t first_gate = piece.first + piece.row * width;
  const auto gate_codes = load<Format>(in, first_gate, piece.count);
  const auto value_codes = load<Format>(in, first_gate + width, piece.count);
  const auto values = swiglu_of<Logit>(decode(gate_codes), decode(value_codes));
  store(out, piece.first, piece.count, encode<Format>(values));
  emit_block_amax(amax, round_amax<Format>(values.amax()));
}

template <class Format, class Logit, class Code = CodeOf<Format>>
__global__ void __launch_bounds__(kThreads)
    swiglu_backward(Pieces<kPackSize<Format>> pieces, std::int64_t width, const Code* in, const Code* out_grad,
                    Code* in_grad, Magnitude* amax) {
  const Piece piece = pieces[thread_index()];
  const std::int64_t first_gate = piece.first + piece.row * width;
  const auto gate_codes = load<Format>(in, first_gate, piece.count);
  const auto value_codes = load<Format>(in, first_gate + width, piece.count);
  const auto grads = decode(load<Format>(out_grad, piece.first, piece.count));
  auto gates = decode(gate_codes);
  auto values = decode(value_codes);
  differentiate_swiglu<Logit>(gates, values, grads);
  store(in_grad, first_gate, piece.count, encode<Format>(gates));
  store(in_grad, first_gate + width, piece.count, encode<Format>(values));
  emit_block_amax(amax, round_amax<Format>(larger(gates.amax(), values.amax())));
}

/// Calls body(Format{}, Logit{}).
template <class Body>
void dispatch_gate(DType dtype, Activation function, const Body& body) {
  PlainFormats::dispatch(dtype, [&](auto format) {
    function == Activation::GeluTanh ? body(format, activation::GeluTanhLogit{})
                                     : body(format, activation::SiluLogit{});
  });
}

}  // namespace

void run(const Context& context, const op::Swiglu& op) {
  dispatch_gate(op.in.dtype(), op.function, [&]<class Format, class Logit>(Format, Logit) {
    using Code = CodeOf<Format>;
    const Pieces<kPackSize<Format>> pieces(rows_of(op.out), columns_of(op.out));
    launch(context, one_thread_each(pieces.size()), swiglu<Format, Logit>, pieces, columns_of(op.out),
           op.in.data<Code>(), op.out.data<Code>(), begin_amax(op.amax));
  });
}

void run(const Context& context, const op::SwigluBackward& op) {
  dispatch_gate(op.in.dtype(), op.function, [&]<class Format, class Logit>(Format, Logit) {
    using Code = CodeOf<Format>;
    const Pieces<kPackSize<Format>> pieces(rows_of(op.out_grad), columns_of(op.out_grad));
    launch(context, one_thread_each(pieces.size()), swiglu_backward<Format, Logit>, pieces, columns_of(op.out_grad),
           op.in.data<Code>(), op.out_grad.data<Code>(), op.in_grad.data<Code>(), begin_amax(op.amax));
  });
}

}  // namespace fp8train::cuda
