// Max-pooling, and the patches of convolutions. A thread takes a few channels of one pixel of its result, and gathers
// what it needs, so windows may overlap without atomics.
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/matmul.hpp"
#include "kernels/cuda/pieces.cuh"

namespace fp8train::cuda {
namespace {

constexpr int kChannels = 8;

using Plain = Elements<PlainFormats>;
using Channels = Floats<kChannels>;

struct Position {
  std::int64_t image;
  std::int64_t y;
  std::int64_t x;
};

__device__ __forceinline__ Position position_of(std::int64_t index, std::int64_t height, std::int64_t width) {
  const std::int64_t row = index / width;
  return {row / height, row % height, index % width};
}

/// Sums term(index of the stop, the pixel's place in its window) over the stops that cover a pixel.
template <class Term>
__device__ __forceinline__ Channels sum_over_stops(const Scan& scan, std::int64_t pixel, const Term& term) {
  const Position at = position_of(pixel, scan.height, scan.width);
  const Interval ys = scan.window.stops_over(at.y, scan.out_height);
  const Interval xs = scan.window.stops_over(at.x, scan.out_width);
  Channels sum{};
  for (std::int64_t y = ys.begin; y < ys.end; ++y) {
    for (std::int64_t x = xs.begin; x < xs.end; ++x) {
      sum += term(scan.out_pixel(at.image, y, x), scan.window.place(at.y, at.x, y, x));
    }
  }
  return sum;
}

/// The pieces' rows are the places of all windows.
__global__ void __launch_bounds__(kThreads) unfold(Pieces<kChannels> pieces, Scan scan, Plain images, Plain patches) {
  const Piece piece = pieces[thread_index()];
  if (piece.count == 0) return;
  const Position place = position_of(piece.row, scan.window.size, scan.window.size);
  const Position stop = position_of(place.image, scan.out_height, scan.out_width);
  const std::int64_t y = scan.window.start(stop.y) + place.y;
  const std::int64_t x = scan.window.start(stop.x) + place.x;
  const bool inside = y >= 0 && y < scan.height && x >= 0 && x < scan.width;
  const std::int64_t first = scan.pixel(stop.image, y, x) * scan.channels + piece.column;
  patches.write(piece.first, piece.count, images.read<kChannels>(first, inside ? piece.count : 0));
}

__global__ void __launch_bounds__(kThreads)
    fold(Pieces<kChannels> pieces, Scan scan, const float* patches, Plain images) {
  const Piece piece = pieces[thread_index()];
  if (piece.count == 0) return;
  const Channels sum = sum_over_stops(scan, piece.row, [&](std::int64_t stop, std::int64_t place) {
    const std::int64_t first = stop * scan.patch_size() + place * scan.channels + piece.column;
    return decode(load<format::F32, kChannels>(patches, first, piece.count));
  });
  images.write(piece.first, piece.count, sum);
}

// Places are moved as the bits of floats, for which there are packs.
using Places = Pack<format::F32, kChannels>;

__global__ void __launch_bounds__(kThreads)
    max_pool(Pieces<kChannels> pieces, Scan scan, Plain in, Plain out, float* places) {
  const Piece piece = pieces[thread_index()];
  if (piece.count == 0) return;
  const Position stop = position_of(piece.row, scan.out_height, scan.out_width);
  const Interval ys = scan.window.pixels_under(stop.y, scan.height);
  const Interval xs = scan.window.pixels_under(stop.x, scan.width);
  Channels best{};
  Places chosen{};
  for (std::int64_t y = ys.begin; y < ys.end; ++y) {
    for (std::int64_t x = xs.begin; x < xs.end; ++x) {
      const std::int64_t first = scan.pixel(stop.image, y, x) * scan.channels + piece.column;
      const Channels values = in.read<kChannels>(first, piece.count);
      const bool is_first = y == ys.begin && x == xs.begin;
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        if (!is_first && (values[i] <= best[i] || magnitude(best[i]) > kInfiniteMagnitude)) continue;
        best[i] = values[i];
        chosen.word[i] = static_cast<std::uint32_t>(scan.window.place(y, x, stop.y, stop.x));
      }
    }
  }
  out.write(piece.first, piece.count, best);
  if (places != nullptr) store(places, piece.first, piece.count, chosen);
}

__global__ void __launch_bounds__(kThreads)
    max_pool_backward(Pieces<kChannels> pieces, Scan scan, const float* places, Plain out_grad, Plain in_grad) {
  const Piece piece = pieces[thread_index()];
  if (piece.count == 0) return;
  const Channels sum = sum_over_stops(scan, piece.row, [&](std::int64_t stop, std::int64_t place) {
    const std::int64_t first = stop * scan.channels + piece.column;
    const Places chosen = load<format::F32, kChannels>(places, first, piece.count);
    Channels gradient = out_grad.read<kChannels>(first, piece.count);
#pragma unroll
    for (int i = 0; i < kChannels; ++i) gradient[i] = chosen.word[i] == place ? gradient[i] : 0.0F;
    return gradient;
  });
  in_grad.write(piece.first, piece.count, sum);
}

Pieces<kChannels> pieces_of(const Scan& scan, const Tensor& result) {
  return {result.numel() / scan.channels, scan.channels};
}

}  // namespace

void unfold_patches(const Context& context, const Scan& scan, const Tensor& images, const Tensor& patches) {
  const auto pieces = pieces_of(scan, patches);
  launch(context, one_thread_each(pieces.size()), unfold, pieces, scan, Plain(images), Plain(patches));
}

void fold_patches(const Context& context, const Scan& scan, const Tensor& patches, const Tensor& images) {
  const auto pieces = pieces_of(scan, images);
  launch(context, one_thread_each(pieces.size()), fold, pieces, scan, patches.data<float>(), Plain(images));
}

void run(const Context& context, const op::MaxPool& op) {
  const Scan scan(op.window, op.in.shape());
  const auto pieces = pieces_of(scan, op.out);
  launch(context, one_thread_each(pieces.size()), max_pool, pieces, scan, Plain(op.in), Plain(op.out),
         data_if_defined<float>(op.places));
}

void run(const Context& context, const op::MaxPoolBackward& op) {
  const Scan scan(op.window, op.in_grad.shape());
  const auto pieces = pieces_of(scan, op.in_grad);
  launch(context, one_thread_each(pieces.size()), max_pool_backward, pieces, scan, op.places.data<float>(),
         Plain(op.out_grad), Plain(op.in_grad));
}

}  // namespace fp8train::cuda
