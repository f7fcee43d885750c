// Quantize and its fused forms. A block loads or computes a tile in its threads' registers, and casts it from there.
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/swiglu.cuh"
#include "kernels/cuda/tile_cast.cuh"
#include "kernels/two_passes.hpp"

namespace fp8train::cuda {
namespace {

using tile_cast::Cast;
using tile_cast::kPatch;
using tile_cast::kPerTensor;
using tile_cast::kSide;
using tile_cast::Matrix;
using tile_cast::Patch;
using tile_cast::Tally;

/// Where this thread's patch starts, in a matrix with `across` tiles in a row.
struct Corner {
  __device__ explicit Corner(unsigned across)
      : top(std::int64_t{blockIdx.x / across} * kSide + tile_cast::patch_row()),
        left(std::int64_t{blockIdx.x % across} * kSide + tile_cast::patch_column()) {}

  std::int64_t top;
  std::int64_t left;
};

template <class Format, int Block, bool Aligned>
__global__ void __launch_bounds__(kThreads) quantize(Matrix<Format> in, unsigned across, Cast cast) {
  const auto [top, left] = Corner(across);
  Tally tally{};
  cast.write<Block, Aligned>(in.template read<Aligned>(top, left), top, left, tally);
  cast.count(tally);
}

/// Repeats the last step of the RMSNorm of norm.cu, from its moments.
template <class Format, int Block>
__global__ void __launch_bounds__(kThreads, 2)
    quantize_norm(Matrix<Format> in, const float* moments, const float* weight, unsigned across, Cast cast) {
  const auto [top, left] = Corner(across);
  Patch<Format> patch = in.template read<true>(top, left);
  const Floats<kPatch> weights =
      decode(load<format::F32, kPatch>(weight, left, count_within<kPatch>(in.columns - left)));
  const int rows = count_within<kPatch>(in.rows - top);
  Floats<kPatch> inverse_deviations;
#pragma unroll
  for (int i = 0; i < kPatch; ++i) inverse_deviations[i] = i < rows ? moments[2 * (top + i) + 1] : 0.0F;
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    Floats<kPatch> x = decode(patch.row[i]) * inverse_deviations[i];
#pragma unroll
    for (int j = 0; j < kPatch; ++j) x[j] = fmaf(x[j], weights[j], 0);
    if (i < rows) patch.row[i] = encode<Format>(x);
  }
  Tally tally{};
  cast.write<Block, true>(patch, top, left, tally);
  cast.count(tally);
}

/// The two halves of a SwiGLU's input.
template <class Format>
struct Halves {
  explicit Halves(const Tensor& in) : gates(in), values(in) {
    gates.columns = values.columns = gates.stride / 2;
    values.data += gates.columns;
  }

  Matrix<Format> gates;
  Matrix<Format> values;
};

template <class Format, int Block>
__global__ void __launch_bounds__(kThreads, 2) quantize_swiglu(Halves<Format> in, unsigned across, Cast cast) {
  const auto [top, left] = Corner(across);
  const Patch<Format> gates = in.gates.template read<true>(top, left);
  Patch<Format> values = in.values.template read<true>(top, left);
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    values.row[i] = encode<Format>(swiglu_of(decode(gates.row[i]), decode(values.row[i])));
  }
  Tally tally{};
  cast.write<Block, true>(values, top, left, tally);
  cast.count(tally);
}

/// Makes two tiles: the gates' gradient and the values'.
template <class Format, int Block>
__global__ void __launch_bounds__(kThreads, 2)
    quantize_swiglu_backward(Halves<Format> in, Matrix<Format> out_grad, unsigned across, Cast cast) {
  const auto [top, left] = Corner(across);
  Patch<Format> gates = in.gates.template read<true>(top, left);
  Patch<Format> values = in.values.template read<true>(top, left);
  const Patch<Format> grads = out_grad.template read<true>(top, left);
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    Floats<kPatch> gate_row = decode(gates.row[i]);
    Floats<kPatch> value_row = decode(values.row[i]);
    differentiate_swiglu(gate_row, value_row, decode(grads.row[i]));
    gates.row[i] = encode<Format>(gate_row);
    values.row[i] = encode<Format>(value_row);
  }
  Tally tally{};
  if constexpr (Block == kPerTensor) {
    cast.write<Block, true>(gates, top, left, tally);
  } else {
    // Block scales take the registers in which the second tile would wait.
    __shared__ __align__(16) CodeOf<Format> waiting[kPatch][kThreads][kPatch];
#pragma unroll
    for (int i = 0; i < kPatch; ++i) values.row[i].store_shared(waiting[i][threadIdx.x]);
    cast.write<Block, true>(gates, top, left, tally);
#pragma unroll
    for (int i = 0; i < kPatch; ++i) values.row[i] = Pack<Format, kPatch>::load_whole(waiting[i][threadIdx.x]);
  }
  cast.write<Block, true>(values, top, left + in.gates.columns, tally);
  cast.count(tally);
}

template <class Format>
void run_cast(const Context& context, const op::Quantize& op) {
  const Matrix<Format> in(op.in);
  const Cast cast(op, in.rows, in.columns);
  const unsigned across = Cast::tiles_along(in.columns);
  const auto aligned = cast.choose_kernel([](auto block) { return &quantize<Format, decltype(block)::value, true>; });
  const auto general = cast.choose_kernel([](auto block) { return &quantize<Format, decltype(block)::value, false>; });
  launch(context, {.grid = cast.tiles_down() * across, .block = kThreads},
         in.is_aligned() && cast.suits_aligned_kernels() ? aligned : general, in, across, cast);
}

/// Returns false, having queued nothing, if only the general cast kernel takes these tensors.
template <class Format>
bool run_in_one_pass(const Context& context, const op::QuantizeSwiglu& op) {
  const Halves<Format> in(op.cast.in);
  const Matrix<Format> out_grad(op.out_grad);
  const Cast cast(op.cast, in.gates.rows, columns_of(op.cast.out));
  if (!in.gates.is_aligned() || !out_grad.is_aligned() || !cast.suits_aligned_kernels()) return false;
  const unsigned across = Cast::tiles_along(in.gates.columns);
  const Launch shape{.grid = cast.tiles_down() * across, .block = kThreads};
  if (op.out_grad.defined()) {
    launch(context, shape,
           cast.choose_kernel([](auto block) { return &quantize_swiglu_backward<Format, decltype(block)::value>; }), in,
           out_grad, across, cast);
  } else {
    launch(context, shape,
           cast.choose_kernel([](auto block) { return &quantize_swiglu<Format, decltype(block)::value>; }), in, across,
           cast);
  }
  return true;
}

template <class Format>
bool run_without_storing(const Context& context, const op::QuantizeNorm& op) {
  const Matrix<Format> in(op.norm.stream.defined() ? op.norm.sum : op.norm.in);
  const Cast cast(op.cast, in.rows, in.columns);
  if (!in.is_aligned() || !cast.suits_aligned_kernels()) return false;
  op::AddNorm norm = op.norm;
  norm.out = {};
  run(context, norm);
  const unsigned across = Cast::tiles_along(in.columns);
  launch(context, {.grid = cast.tiles_down() * across, .block = kThreads},
         cast.choose_kernel([](auto block) { return &quantize_norm<Format, decltype(block)::value>; }), in,
         norm.moments.data<const float>(), norm.weight.data<const float>(), across, cast);
  return true;
}

}  // namespace

void run(const Context& context, const op::Quantize& op) {
  if (!op.out.defined() && !op.transposed.defined()) return;
  PlainFormats::dispatch(op.in.dtype(), [&]<class Format>(Format) { run_cast<Format>(context, op); });
}

void run(const Context& context, const op::QuantizeSwiglu& op) {
  const auto one_pass =
      op.cast.in.dtype() == DType::BF16 ? run_in_one_pass<format::BF16> : run_in_one_pass<format::F16>;
  if (fits_one_pass(op) && one_pass(context, op)) return;
  run_in_two_passes(op, [&](const auto& pass) { run(context, pass); });
}

void run(const Context& context, const op::QuantizeNorm& op) {
  // FP8 training computes in BF16, and the families with an RMSNorm are the large ones.
  const bool fuses = op.norm.in.dtype() == DType::BF16 && !op.norm.centred && !op.norm.bias.defined();
  if (fuses && run_without_storing<format::BF16>(context, op)) return;
  run(context, op.norm);
  run(context, op.cast);
}

}  // namespace fp8train::cuda
