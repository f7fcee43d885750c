// Each 4 × 4 square of pixels and each filter is transformed into 16 planes. In each plane the sum over the channels is
// a matmul, and a last transform turns the 16 sums into 2 × 2 results. A transform runs along one axis, then the other.
#include "kernels/cpu/convolution/winograd.hpp"

#include <algorithm>
#include <array>

#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/matmul/pack.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

constexpr int kPlanes = 16;
constexpr std::int64_t kBandTiles = 48;

struct Four {
  Floats at[4];
};

FP8TRAIN_INLINE Four from_pixels(Floats d0, Floats d1, Floats d2, Floats d3) {
  return {{d0 - d2, d1 + d2, d2 - d1, d1 - d3}};
}

FP8TRAIN_INLINE Four from_weights(Floats g0, Floats g1, Floats g2) {
  return {{g0, (g0 + g1 + g2) * 0.5F, (g0 - g1 + g2) * 0.5F, g2}};
}

/// Result 0 or 1. It depends on no pixel outside its own window, so a NaN spreads no further than it must.
FP8TRAIN_INLINE Floats to_result(int index, Floats m0, Floats m1, Floats m2, Floats m3) {
  return index == 0 ? m0 + m1 + m2 : m1 - m2 - m3;
}

/// kPlanes matrices. They lie an odd number of cache lines apart, so that one place in each takes no one set of L1.
struct Planes {
  Planes(float* memory, std::int64_t rows, std::int64_t columns)
      : data(memory), stride(columns), plane_size(size(rows, columns) / kPlanes) {}
  static std::int64_t size(std::int64_t rows, std::int64_t columns) {
    return kPlanes * (round_up(rows * columns, 16) | 16);
  }

  FP8TRAIN_INLINE WordMatrix operator[](int plane) const { return {data + plane * plane_size, stride}; }

  float* data;
  std::int64_t stride;
  std::int64_t plane_size;
};

/// The weight [filters, 3, 3, channels] as planes of [channels, filters].
void transform_weight(const Context& context, const Tensor& weight, const Planes& planes) {
  const std::int64_t channels = weight.size(-1);
  const Scratch<float> decoded(context, weight.numel());
  Elements(weight).read(0, weight.numel(), decoded.data());
  const Scratch<float> transposed(context, round_up(9 * channels, kLanes) * planes.stride);
  const Panels places{transposed.data(), round_up(9 * channels, kLanes), planes.stride};
  pack_right(Packing::Single, {.data = decoded.data(), .dtype = DType::F32, .stride = 9 * channels},
             {0, weight.size(0)}, {0, 9 * channels}, places);

  for (std::int64_t channel = 0; channel < channels; ++channel) {
    for (std::int64_t filter = 0; filter < planes.stride; filter += kLanes) {
      const WordMatrix g{places[0].row(channel) + filter, channels * planes.stride};
      Four rows[3];
      for (std::int64_t y = 0; y < 3; ++y)
        rows[y] = from_weights(load(g.row(3 * y)), load(g.row(3 * y + 1)), load(g.row(3 * y + 2)));
      for (int x = 0; x < 4; ++x) {
        const Four column = from_weights(rows[0].at[x], rows[1].at[x], rows[2].at[x]);
        for (int y = 0; y < 4; ++y) store(planes[4 * y + x].row(channel) + filter, column.at[y]);
      }
    }
  }
}

/// The first of a tile's stops.
struct Corner {
  std::int64_t image;
  std::int64_t y;
  std::int64_t x;
};

template <DType D>
void transform_pixels(const Scan scan, const Stored<D>* in, Corner corner, const Planes planes, std::int64_t row) {
  const std::int64_t top = scan.window.start(corner.y);
  const std::int64_t left = scan.window.start(corner.x);
  for (std::int64_t channel = 0; channel < scan.channels; channel += kLanes) {
    Four rows[4];
#pragma GCC unroll 4
    for (int y = 0; y < 4; ++y) {
      Four d;
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        const bool inside = top + y >= 0 && top + y < scan.height && left + x >= 0 && left + x < scan.width;
        const std::int64_t first = scan.pixel(corner.image, top + y, left + x) * scan.channels + channel;
        d.at[x] = inside ? load<D>(in + first, scan.channels - channel) : Floats{};
      }
      rows[y] = from_pixels(d.at[0], d.at[1], d.at[2], d.at[3]);
    }
#pragma GCC unroll 4
    for (int x = 0; x < 4; ++x) {
      const Four column = from_pixels(rows[0].at[x], rows[1].at[x], rows[2].at[x], rows[3].at[x]);
#pragma GCC unroll 4
      for (int y = 0; y < 4; ++y) store(planes[4 * y + x].row(row) + channel, column.at[y]);
    }
  }
}

template <DType D>
void transform_sums(const Scan scan, const Planes sums, std::int64_t row, const float* bias, std::int64_t filters,
                    Corner corner, Stored<D>* out) {
  for (std::int64_t filter = 0; filter < filters; filter += kLanes) {
    const Floats offset = bias != nullptr ? load(bias + filter, filters - filter) : Floats{};
    const WordMatrix m{sums[0].row(row) + filter, sums.plane_size};
#pragma GCC unroll 2
    for (int y = 0; y < 2; ++y) {
      Four line;
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        line.at[x] = to_result(y, load(m.row(x)), load(m.row(4 + x)), load(m.row(8 + x)), load(m.row(12 + x)));
      }
#pragma GCC unroll 2
      for (int x = 0; x < 2; ++x) {
        if (corner.y + y >= scan.out_height || corner.x + x >= scan.out_width) continue;
        store<D>(out + scan.out_pixel(corner.image, corner.y + y, corner.x + x) * filters + filter,
                 to_result(x, line.at[0], line.at[1], line.at[2], line.at[3]) + offset, filters - filter);
      }
    }
  }
}

}  // namespace

bool suits_winograd(const op::Convolve& op) {
  constexpr std::int64_t kLeastChannels = 16;  // With fewer, the transforms cost more than they save.
  const DType dtype = op.in.dtype();
  return op.window.size == 3 && op.window.stride == 1 && op.in.size(-1) >= kLeastChannels && dtype != DType::F32 &&
         packing_for(dtype) == Packing::Single;
}

void convolve_by_winograd(const Context& context, const op::Convolve& op) {
  const Scan scan(op.window, op.in.shape());
  const std::int64_t filters = op.out.size(-1);
  const std::int64_t depth = round_up(scan.channels, kLanes);
  const std::int64_t columns = round_up(filters, 2 * kLanes);
  const Scratch<float> weight_memory(context, Planes::size(scan.channels, columns));
  const Planes weights(weight_memory.data(), scan.channels, columns);
  transform_weight(context, op.weight, weights);

  const WorkerRows pixel_memory(context, Planes::size(kBandTiles, depth));
  const WorkerRows sum_memory(context, Planes::size(kBandTiles, columns));
  const Elements in(op.in);
  const Elements out(op.out);
  const float* const bias = data_if_defined<float>(op.bias);
  const std::int64_t across = ceil_div(scan.out_width, 2);
  const std::int64_t per_image = across * ceil_div(scan.out_height, 2);
  parallel_for(context, scan.batch * per_image, kBandTiles, [&](const Chunk& chunk) {
    const Planes pixels(pixel_memory.of(chunk), kBandTiles, depth);
    const Planes sums(sum_memory.of(chunk), kBandTiles, columns);
    const std::int64_t tiles = chunk.end - chunk.begin;
    std::array<Corner, kBandTiles> corners;
    for (std::int64_t tile = chunk.begin; tile < chunk.end; ++tile) {
      corners[tile - chunk.begin] = {tile / per_image, tile % per_image / across * 2, tile % across * 2};
    }
    with_dtype<DType::BF16, DType::F16>(in.dtype(), [&]<DType D>() {
      for (std::int64_t i = 0; i < tiles; ++i) transform_pixels<D>(scan, in.codes<Stored<D>>(), corners[i], pixels, i);
      for (int plane = 0; plane < kPlanes; ++plane) {
        multiply({.packing = Packing::Single,
                  .rows = tiles,
                  .columns = columns,
                  .depth = scan.channels,
                  .left = pixels[plane],
                  .right = weights[plane],
                  .sums = sums[plane]});
      }
      for (std::int64_t i = 0; i < tiles; ++i) {
        transform_sums<D>(scan, sums, i, bias, filters, corners[i], out.codes<Stored<D>>());
      }
    });
  });
}

FP8TRAIN_CPU_END
