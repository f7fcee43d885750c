// Convert and Amax.
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/scale_grid.hpp"

namespace fp8train::cuda {
namespace {

constexpr int kConvertWidth = 8;
static_assert(kMxBlockSize % kConvertWidth == 0, "a piece has one scale");

/// A tensor's scales, under any scaling.
struct Scales {
  explicit Scales(const Tensor& tensor) : data(data_if_defined<float>(tensor.scales())), grid(tensor) {}

  __device__ float of(const Piece& piece) const {
    return data == nullptr ? 1.0F : data[grid.index(piece.row, piece.column)];
  }

  const float* data;
  ScaleGrid grid;
};

__global__ void __launch_bounds__(kThreads)
    convert(Pieces<kConvertWidth> pieces, Elements<FloatingFormats> in, Scales scales, Elements<FloatingFormats> out) {
  const Piece piece = pieces[thread_index()];
  if (piece.count == 0) return;
  const float scale = scales.of(piece);
  out.write(piece.first, piece.count, in.read<kConvertWidth>(piece.first, piece.count) * scale);
}

constexpr int kAmaxPacks = 4;

template <class Format>
__global__ void __launch_bounds__(kThreads) find_amax(const CodeOf<Format>* in, std::int64_t size, Magnitude* amax) {
  constexpr int kWidth = kPackSize<Format>;
  Pack<Format> packs[kAmaxPacks];
#pragma unroll
  for (int i = 0; i < kAmaxPacks; ++i) {
    const std::int64_t first = ((std::int64_t{blockIdx.x} * kAmaxPacks + i) * kThreads + threadIdx.x) * kWidth;
    packs[i] = load<Format>(in, first, count_within<kWidth>(size - first));
  }
  Magnitude largest = 0;
#pragma unroll
  for (const Pack<Format>& pack : packs) largest = larger(largest, decode(pack).amax());
  emit_block_amax(amax, largest);
}

}  // namespace

void run(const Context& context, const op::Convert& op) {
  const bool by_rows = has_blocks(op.in.scaling());
  const Pieces<kConvertWidth> pieces(by_rows ? rows_of(op.in) : 1, by_rows ? columns_of(op.in) : op.in.numel());
  launch(context, one_thread_each(pieces.size()), convert, pieces, Elements<FloatingFormats>(op.in), Scales(op.in),
         Elements<FloatingFormats>(op.out));
}

void run(const Context& context, const op::Amax& op) {
  Magnitude* amax = begin_amax(op.amax);
  PlainFormats::dispatch(op.in.dtype(), [&]<class Format>(Format) {
    launch(context, one_thread_each(ceil_div(op.in.numel(), kAmaxPacks * kPackSize<Format>)), find_amax<Format>,
           op.in.data<CodeOf<Format>>(), op.in.numel(), amax);
  });
}

}  // namespace fp8train::cuda
