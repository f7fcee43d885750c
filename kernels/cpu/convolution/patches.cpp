// A thread takes an image at a time, and decodes it to FP32. A patch is what lies under the window at one stop. The
// patches of a band of stops are copied into a matrix that stays in the cache, and then there are only matmuls:
//
//     out          = patches × weightᵀ
//     weight_grad += out_gradᵀ × patches
//     out_grad × weight is the patches' gradient, which is added back to the pixels that they came from
//
// With many channels, the first reads its patches straight from the image. Where most of a band's out_grad is zero, as
// it is before max-pooling, the last two pass over the zeros.
#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/cpu/convolution/winograd.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/matmul/pack.hpp"
#include "kernels/cpu/matmul/sparse.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

constexpr std::int64_t kBandStops = 96;
/// The columns of one matmul. Channels come in powers of two, which AVX-512's widest tile does not divide.
constexpr std::int64_t kPanelWidth = std::max<std::int64_t>(16, 2 * kLanes);

/// Below this depth or height, the matmuls of single rows of the window are too small to repay their calls.
constexpr std::int64_t kLeastRun = 48;
constexpr std::int64_t kLeastRunRows = 6;

static_assert(kBandStops % kTileRows == 0 && kBandStops % kLanes == 0);

/// An odd number of panels, so that a panel's rows spread over all sets of L1.
constexpr std::int64_t stride_for(std::int64_t columns) { return round_up(columns, kPanelWidth) | kPanelWidth; }

/// One image in FP32 with its padding, in a worker's memory.
class PaddedImage {
 public:
  PaddedImage(const Scan& scan, float* memory)
      : scan_(scan), data_(memory), row_size_((scan.width + 2 * scan.window.padding) * scan.channels) {}

  /// With room for a vector that starts at the last number, and for the rows that a matmul may round up to.
  static std::int64_t size(const Scan& scan) {
    return (scan.height + 2 * scan.window.padding) * (scan.width + 2 * scan.window.padding) * scan.channels +
           kLanes * scan.window.stride * scan.channels;
  }

  void clear() const { std::fill_n(data_, size(scan_), 0.0F); }

  /// Leaves the padding as it is.
  void read(const Elements& images, std::int64_t image) const {
    for (std::int64_t y = 0; y < scan_.height; ++y) {
      images.read(scan_.pixel(image, y, 0) * scan_.channels, scan_.width * scan_.channels, row(y));
    }
  }

  /// As read(), but takes the stored bits of each pair of BF16 channels as one word.
  void read_pairs(const Elements& images, std::int64_t image) const {
    for (std::int64_t y = 0; y < scan_.height; ++y) {
      std::memcpy(row(y), images.codes<std::uint16_t>() + 2 * scan_.pixel(image, y, 0) * scan_.channels,
                  scan_.width * scan_.channels * sizeof(float));
    }
  }

  void write(const Elements& images, std::int64_t image) const {
    for (std::int64_t y = 0; y < scan_.height; ++y) {
      images.write(scan_.pixel(image, y, 0) * scan_.channels, scan_.width * scan_.channels, row(y));
    }
  }

  /// Copies whole vectors, which keeps the short runs of a first layer cheap. What one run writes in excess the next
  /// overwrites, and the last writes less than kLanes past its patch.
  void unfold(Range stops, const WordMatrix& patches) const {
    for_each_run(stops, patches, [](const float* pixels, float* patch, std::int64_t count) {
      for (std::int64_t i = 0; i < count; i += kLanes) store(patch + i, load(pixels + i));
    });
  }

  /// Row i of the window at each of the stops, which lie in one row of the output.
  WordMatrix window_rows(std::int64_t first_stop, std::int64_t i) const {
    const std::int64_t y = first_stop / scan_.out_width * scan_.window.stride + i;
    const std::int64_t step = scan_.window.stride * scan_.channels;
    return {data_ + y * row_size_ + first_stop % scan_.out_width * step, step};
  }

  void add_folded(Range stops, const WordMatrix& patches) const {
    for_each_run(stops, patches,
                 [](float* pixels, const float* patch, std::int64_t count) { add_to(pixels, patch, count); });
  }

 private:
  float* row(std::int64_t y) const {
    return data_ + (y + scan_.window.padding) * row_size_ + scan_.window.padding * scan_.channels;
  }

  /// With the channels last, each row of the window is one run of numbers.
  template <class Body>
  void for_each_run(Range stops, const WordMatrix patches, const Body& body) const {
    const PaddedImage self = *this;  // A copy, which no store can alias.
    const Scan& scan = self.scan_;
    const std::int64_t run = scan.window.size * scan.channels;
    std::int64_t y = stops.begin / scan.out_width;
    std::int64_t x = stops.begin % scan.out_width;
    for (std::int64_t stop = 0; stop < stops.size(); ++stop) {
      float* const corner = self.data_ + (y * self.row_size_ + x * scan.channels) * scan.window.stride;
      for (std::int64_t i = 0; i < scan.window.size; ++i) {
        body(corner + i * self.row_size_, patches.row(stop) + i * run, run);
      }
      if (++x < scan.out_width) continue;
      x = 0;
      ++y;
    }
  }

  Scan scan_;
  float* data_;
  std::int64_t row_size_;
};

/// The weight [filters, patch size] as the right operand of a matmul: as it is, or transposed and in panels.
class DecodedWeight {
 public:
  DecodedWeight(const Context& context, const Tensor& weight)
      : filters_(weight.size(0)),
        patch_size_(weight.numel() / filters_),
        memory_(context, filters_ * stride_for(patch_size_)) {
    const Elements elements(weight);
    std::fill_n(memory_.data(), filters_ * rows().stride, 0.0F);
    for (std::int64_t filter = 0; filter < filters_; ++filter) {
      elements.read(filter * patch_size_, patch_size_, rows().row(filter));
    }
  }

  WordMatrix rows() const { return {memory_.data(), stride_for(patch_size_)}; }

  void transpose_into(const Panels& panels) const {
    pack_right(Packing::Single, {.data = memory_.data(), .dtype = DType::F32, .stride = rows().stride}, {0, filters_},
               {0, patch_size_}, panels);
  }

 private:
  std::int64_t filters_;
  std::int64_t patch_size_;
  Scratch<float> memory_;
};

/// A panel of `right` at a time, which then stays in L1. It lies `panel_step` words after the one before.
void multiply_by_panels(PackedMatmul matmul, std::int64_t panel_step = kPanelWidth) {
  for (std::int64_t left = std::exchange(matmul.columns, kPanelWidth); left > 0; left -= kPanelWidth) {
    multiply(matmul);
    matmul.right.data += panel_step;
    matmul.sums.data += kPanelWidth;
  }
}

/// `matmul` without its left operand, which is read in place: one matmul for each row of the output and of the
/// window.
void multiply_in_place(const Scan& scan, const PaddedImage& pixels, Range stops, const PackedMatmul& matmul,
                       std::int64_t panel_step) {
  PackedMatmul part = matmul;
  part.depth = matmul.depth / scan.window.size;
  for (std::int64_t stop = stops.begin; stop < stops.end; stop += part.rows) {
    part.rows = stops.part(stop, scan.out_width - stop % scan.out_width).size();
    part.sums = matmul.sums.from(stop - stops.begin, 0);
    for (std::int64_t i = 0; i < scan.window.size; ++i) {
      part.left = pixels.window_rows(stop, i);
      part.right = matmul.right.from(i * scan.window.size * scan.channels, 0);
      part.accumulate = i > 0;
      multiply_by_panels(part, panel_step);
    }
  }
}

/// What a worker needs for its image and band.
class Workspace {
 public:
  Workspace(const Context& context, const Scan& scan, std::int64_t filters)
      : scan_(scan),
        filters_(filters),
        images_(context, PaddedImage::size(scan)),
        patches_(context, patches_size()),
        outputs_(context, (kBandStops + kLanes) * stride_for(filters)) {}

  PaddedImage image(const Chunk& chunk) const { return {scan_, images_.of(chunk)}; }
  /// [kBandStops, patch size]
  WordMatrix patches(const Chunk& chunk) const { return {patches_.of(chunk), stride_for(scan_.patch_size())}; }
  /// [kBandStops, filters]
  WordMatrix outputs(const Chunk& chunk) const { return {outputs_.of(chunk), stride_for(filters_)}; }

  /// The padding becomes zero, and so do the spare columns, in which a leftover subnormal would slow a matmul down.
  void clear(const Chunk& chunk) const {
    image(chunk).clear();
    std::fill_n(patches_.of(chunk), patches_size(), 0.0F);
  }

 private:
  std::int64_t patches_size() const { return kBandStops * stride_for(scan_.patch_size()) + kLanes; }

  Scan scan_;
  std::int64_t filters_;
  WorkerRows images_;
  WorkerRows patches_;
  WorkerRows outputs_;
};

/// Calls body(stops, the first of them among those of all images) for each band of an image.
template <class Body>
void for_each_band(const Scan& scan, std::int64_t image, const Body& body) {
  const Range all{0, scan.out_pixels()};
  for (std::int64_t first = 0; first < all.end; first += kBandStops) {
    body(all.part(first, kBandStops), image * all.end + first);
  }
}

template <DType D>
void store_with_bias(const WordMatrix sums, const float* bias, Extent extent, Stored<D>* to) {
  for (std::int64_t row = 0; row < extent.rows; ++row, to += extent.columns) {
    for (std::int64_t i = 0; i < extent.columns; i += kLanes) {
      const Floats sum = load(sums.row(row) + i);
      store<D>(to + i, bias != nullptr ? sum + load(bias + i, extent.columns - i) : sum, extent.columns - i);
    }
  }
}

void find_input_gradient(const Context& context, const Scan& scan, const op::ConvolveBackward& op) {
  const std::int64_t filters = op.out_grad.size(-1);
  const DecodedWeight weight(context, op.weight);
  const SparseMultiplier sparse(context, kBandStops * filters);
  const Workspace workspace(context, scan, filters);
  const Elements out_grad(op.out_grad);
  const Elements in_grad(op.in_grad);
  parallel_for(context, scan.batch, grain_for(scan.out_pixels() * scan.patch_size()), [&](const Chunk& chunk) {
    const PaddedImage sums = workspace.image(chunk);
    const WordMatrix gradients{workspace.outputs(chunk).data, filters};
    for (std::int64_t image = chunk.begin; image < chunk.end; ++image) {
      sums.clear();
      for_each_band(scan, image, [&](Range stops, std::int64_t first) {
        out_grad.read(first * filters, stops.size() * filters, gradients.data);
        const PackedMatmul matmul{.packing = Packing::Single,
                                  .rows = stops.size(),
                                  .columns = round_up(scan.patch_size(), kPanelWidth),
                                  .depth = filters,
                                  .left = gradients,
                                  .right = weight.rows(),
                                  .sums = workspace.patches(chunk)};
        if (!sparse.try_multiply(matmul, chunk.worker)) multiply_by_panels(matmul);
        sums.add_folded(stops, workspace.patches(chunk));
      });
      sums.write(in_grad, image);
    }
  });
}

/// Each group of images has sums of its own, which are then added in order.
void add_weight_gradient(const Context& context, const Scan& scan, const op::ConvolveBackward& op) {
  constexpr std::int64_t kMostGroups = 32;
  constexpr std::int64_t kMostSums = std::int64_t{1} << 24;  // Of all groups, unless one needs more.
  const std::int64_t filters = op.out_grad.size(-1);
  const std::int64_t stride = stride_for(scan.patch_size());
  const std::int64_t group_size = round_up(filters, kLanes) * stride;
  const std::int64_t grain = ceil_div(scan.batch, std::clamp<std::int64_t>(kMostSums / group_size, 1, kMostGroups));
  const std::int64_t groups = ceil_div(scan.batch, grain);
  const Scratch<float> sums(context, groups * group_size);
  const Workspace workspace(context, scan, filters);
  const WorkerRows transposes(context, round_up(filters, kLanes) * kBandStops);
  const SparseMultiplier sparse(context, kBandStops * filters);
  const Elements in(op.in);
  const Elements out_grad(op.out_grad);

  parallel_for(context, scan.batch, grain, [&](const Chunk& chunk) {
    workspace.clear(chunk);
    PackedMatmul matmul{.packing = Packing::Single,
                        .rows = filters,
                        .columns = round_up(scan.patch_size(), kPanelWidth),
                        .left = {transposes.of(chunk), kBandStops},
                        .right = workspace.patches(chunk),
                        .sums = {sums.data() + chunk.index * group_size, stride}};
    for (std::int64_t image = chunk.begin; image < chunk.end; ++image) {
      workspace.image(chunk).read(in, image);
      for_each_band(scan, image, [&](Range stops, std::int64_t first) {
        workspace.image(chunk).unfold(stops, matmul.right);
        const float* gradients = out_grad.view(first * filters, stops.size() * filters, workspace.outputs(chunk).data);
        pack_left(Packing::Single, {.data = gradients, .dtype = DType::F32, .stride = filters, .transposed = true},
                  {0, filters}, {0, stops.size()}, matmul.left);
        matmul.depth = stops.size();
        if (!sparse.try_multiply(matmul, chunk.worker)) multiply_by_panels(matmul);
        matmul.accumulate = true;
      });
    }
  });

  auto* const weight_grad = op.weight_grad.data<float>();
  parallel_for(context, filters, grain_for(groups * stride), [&](const Chunk& chunk) {
    for (std::int64_t filter = chunk.begin; filter < chunk.end; ++filter) {
      for (std::int64_t group = 0; group < groups; ++group) {
        add_to(weight_grad + filter * scan.patch_size(), &sums[group * group_size + filter * stride],
               scan.patch_size());
      }
    }
  });
}

}  // namespace

void run(const Context& context, const op::Convolve& op) {
  if (suits_winograd(op)) return convolve_by_winograd(context, op);
  Scan scan(op.window, op.in.shape());
  const std::int64_t filters = op.out.size(-1);
  const std::int64_t depth = scan.patch_size();
  const Packing packing = scan.channels % 2 == 0 ? packing_for(op.in.dtype()) : Packing::Single;
  scan.channels /= depth_per_word(packing);  // From here on, a channel is a word.
  const std::int64_t words = words_for(packing, depth);
  const Scratch<float> packed(context, words * round_up(filters, kPanelWidth));
  const Panels weight{packed.data(), words, kPanelWidth};
  if (packing == Packing::Pair) {
    pack_right(packing, {.data = op.weight.data(), .dtype = DType::BF16, .stride = depth}, {0, filters}, {0, depth},
               weight);
  } else {
    DecodedWeight(context, op.weight).transpose_into(weight);
  }
  const Workspace workspace(context, scan, filters);
  const Elements in(op.in);
  const Elements out(op.out);
  const float* const bias = data_if_defined<float>(op.bias);
  const bool in_place = scan.window.size * scan.channels >= kLeastRun && scan.out_width >= kLeastRunRows;
  parallel_for(context, scan.batch, grain_for(scan.out_pixels() * filters), [&](const Chunk& chunk) {
    const PaddedImage pixels = workspace.image(chunk);
    if (scan.window.padding > 0) pixels.clear();
    for (std::int64_t image = chunk.begin; image < chunk.end; ++image) {
      packing == Packing::Pair ? pixels.read_pairs(in, image) : pixels.read(in, image);
      for_each_band(scan, image, [&](Range stops, std::int64_t first) {
        const PackedMatmul matmul{.packing = packing,
                                  .rows = stops.size(),
                                  .columns = round_up(filters, kPanelWidth),
                                  .depth = depth,
                                  .left = workspace.patches(chunk),
                                  .right = weight[0],
                                  .sums = workspace.outputs(chunk)};
        if (in_place) {
          multiply_in_place(scan, pixels, stops, matmul, words * kPanelWidth);
        } else {
          pixels.unfold(stops, matmul.left);
          multiply_by_panels(matmul, words * kPanelWidth);
        }
        with_plain_dtype(out.dtype(), [&]<DType D>() {
          store_with_bias<D>(workspace.outputs(chunk), bias, {stops.size(), filters},
                             out.codes<Stored<D>>() + first * filters);
        });
      });
    }
  });
}

void run(const Context& context, const op::ConvolveBackward& op) {
  if (op.out_grad.numel() == 0) return;
  const Scan scan(op.window, op.in.shape());
  if (op.in_grad.defined()) find_input_gradient(context, scan, op);
  if (op.weight_grad.defined()) add_weight_gradient(context, scan, op);
}

FP8TRAIN_CPU_END
