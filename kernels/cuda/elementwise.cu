// Add, the activations and dropout.
#include "kernels/common/activations.hpp"
#include "kernels/cuda/dropout.cuh"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda {
namespace {

/// What a rule is like unless it says otherwise. Each has apply(x, y, piece), which replaces x and maps zeros to zeros.
struct Rule {
  static constexpr bool kBinary = false;
  static constexpr bool kByRows = false;
};

struct Sum : Rule {
  static constexpr bool kBinary = true;

  template <int N>
  __device__ __forceinline__ void apply(Floats<N>& x, const Floats<N>& y, const Piece& /*piece*/) const {
    x += y;
  }
};

template <class Function>
struct Value : Rule {
  template <int N>
  __device__ __forceinline__ void apply(Floats<N>& x, const Floats<N>& /*y*/, const Piece& /*piece*/) const {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = Function::value(x[i]);
  }
};

template <class Function>
struct Gradient : Rule {
  static constexpr bool kBinary = true;

  template <int N>
  __device__ __forceinline__ void apply(Floats<N>& x, const Floats<N>& out_grad, const Piece& /*piece*/) const {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = out_grad[i] * Function::slope(x[i]);
  }
};

struct Drop : Rule {
  static constexpr bool kByRows = true;

  template <int N>
  __device__ __forceinline__ void apply(Floats<N>& x, const Floats<N>& /*y*/, const Piece& piece) const {
    const RandomKey key = mask.row_key(piece.row);
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] *= mask.factor(key, static_cast<std::uint32_t>(piece.column) + i);
  }

  Mask mask;
};

constexpr int kPacks = 2;

template <class Format, class Chosen>
__global__ void __launch_bounds__(kThreads) map(Chosen rule, Pieces<kPackSize<Format>> all, const CodeOf<Format>* x,
                                                const CodeOf<Format>* y, CodeOf<Format>* out, Magnitude* amax) {
  Piece pieces[kPacks];
  Pack<Format> xs[kPacks];
  Pack<Format> ys[kPacks] = {};
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    pieces[i] = all[(std::int64_t{blockIdx.x} * kPacks + i) * kThreads + threadIdx.x];
    xs[i] = load<Format>(x, pieces[i].first, pieces[i].count);
    if constexpr (Chosen::kBinary) ys[i] = load<Format>(y, pieces[i].first, pieces[i].count);
  }
  Magnitude largest = 0;
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    auto values = decode(xs[i]);
    rule.apply(values, decode(ys[i]), pieces[i]);
    store(out, pieces[i].first, pieces[i].count, encode<Format>(values));
    largest = larger(largest, values.amax());
  }
  emit_block_amax(amax, round_amax<Format>(largest));
}

template <class Chosen>
void apply_rule(const Context& context, const Chosen& rule, const Tensor& x, const Tensor& y, const Tensor& out,
                const Tensor& amax) {
  PlainFormats::dispatch(x.dtype(), [&]<class Format>(Format) {
    using Code = CodeOf<Format>;
    const Pieces<kPackSize<Format>> pieces(Chosen::kByRows ? rows_of(x) : 1,
                                           Chosen::kByRows ? columns_of(x) : x.numel());
    launch(context, one_thread_each(ceil_div(pieces.size(), kPacks)), map<Format, Chosen>, rule, pieces, x.data<Code>(),
           data_if_defined<Code>(y), out.data<Code>(), begin_amax(amax));
  });
}

template <template <class> class Chosen, class... Tensors>
void apply_activation(const Context& context, Activation function, const Tensors&... tensors) {
  switch (function) {
    case Activation::Relu:
      return apply_rule(context, Chosen<activation::Relu>{}, tensors...);
    case Activation::Gelu:
      return apply_rule(context, Chosen<activation::Gelu>{}, tensors...);
    case Activation::GeluTanh:
      return apply_rule(context, Chosen<activation::GeluTanh>{}, tensors...);
    case Activation::Silu:
      return apply_rule(context, Chosen<activation::Silu>{}, tensors...);
  }
}

}  // namespace

void run(const Context& context, const op::Add& op) { apply_rule(context, Sum{}, op.a, op.b, op.out, op.amax); }

void run(const Context& context, const op::Activate& op) {
  apply_activation<Value>(context, op.function, op.in, Tensor(), op.out, op.amax);
}

void run(const Context& context, const op::ActivateBackward& op) {
  apply_activation<Gradient>(context, op.function, op.in, op.out_grad, op.in_grad, op.amax);
}

void run(const Context& context, const op::Dropout& op) {
  apply_rule(context, Drop{{}, Mask(op.mask)}, op.in, Tensor(), op.out, op.amax);
}

}  // namespace fp8train::cuda
