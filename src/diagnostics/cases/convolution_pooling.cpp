// Convolution and max-pooling, forward and backward.
#include <fmt/core.h>

#include "diagnostics/cases/references.hpp"
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

/// One pixel under one stop of the window. The indices count over all images.
struct Meeting {
  std::int64_t stop;
  std::int64_t pixel;
  std::int64_t place;  ///< In the window.
};

struct Geometry {
  Geometry(Shape images, Window sliding, std::int64_t outputs)
      : in(std::move(images)),
        window(sliding),
        out{in[0], stops(in[1]), stops(in[2]), outputs},
        name(fmt::format("{} window {}/{}+{} to {}", check::label(in), window.size, window.stride, window.padding,
                         outputs)) {}

  std::int64_t stops(std::int64_t pixels) const {
    std::int64_t count = 0;
    while (count * window.stride + window.size <= pixels + 2 * window.padding) ++count;
    return count;
  }

  /// Stop by stop, and within a window row by row. The padding has none.
  std::vector<Meeting> meetings() const {
    std::vector<Meeting> all;
    for (std::int64_t stop = 0; stop < out[0] * out[1] * out[2]; ++stop) {
      const std::int64_t image = stop / (out[1] * out[2]);
      for (std::int64_t place = 0; place < window.size * window.size; ++place) {
        const std::int64_t y = stop / out[2] % out[1] * window.stride + place / window.size - window.padding;
        const std::int64_t x = stop % out[2] * window.stride + place % window.size - window.padding;
        if (y >= 0 && y < in[1] && x >= 0 && x < in[2]) all.push_back({stop, (image * in[1] + y) * in[2] + x, place});
      }
    }
    return all;
  }

  Shape in;
  Window window;
  Shape out;
  std::string name;
};

/// Which optional arguments there are, and how many of the output's gradients.
struct Parts {
  std::string_view name;
  bool bias = true;
  bool in_grad = true;
  bool weight_grad = true;
  bool sparse = false;  ///< Most are zero, as before max-pooling.
};

constexpr Parts kWhole{.name = "whole"};

void convolve(Fixture& test, DType dtype, const Geometry& geometry, const Parts& parts, const Fill& fill) {
  const std::int64_t channels = geometry.in[3];
  const std::int64_t filters = geometry.out[3];
  const Window& window = geometry.window;
  const Shape weight_shape{filters, window.size, window.size, channels};
  const Array in = test.input(dtype, geometry.in, parts.sparse ? kNormal : fill);
  const Array weight = test.input(dtype, weight_shape);
  const Array bias = parts.bias ? test.input(DType::F32, {filters}) : Array();
  Values gradients = test.draw(geometry.out, fill);
  for (double& gradient : gradients) {
    if (parts.sparse && std::isfinite(gradient) && test.below(6) > 0) gradient = 0;
  }
  const Array out_grad = test.input(dtype, geometry.out, gradients);
  const Tensor out = test.output(dtype, geometry.out);
  const Tensor in_grad = parts.in_grad ? test.output(dtype, geometry.in) : Tensor();
  const Array weight_grad = parts.weight_grad ? test.in_out(DType::F32, weight_shape) : Array();
  test.run(op::Convolve{.window = window, .in = in, .weight = weight, .bias = bias, .out = out});
  test.run(op::ConvolveBackward{.window = window,
                                .in = in,
                                .weight = weight,
                                .out_grad = out_grad,
                                .in_grad = in_grad,
                                .weight_grad = weight_grad});

  Sums outs(out.numel());
  Sums in_grads(in.size());
  Sums weight_grads = parts.weight_grad ? weight_grad.sums() : Sums(weight.size());
  for (const Meeting& meeting : geometry.meetings()) {
    for (std::int64_t filter = 0; filter < filters; ++filter) {
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        const std::int64_t o = meeting.stop * filters + filter;
        const std::int64_t i = meeting.pixel * channels + channel;
        const std::int64_t w = (filter * window.size * window.size + meeting.place) * channels + channel;
        outs[o].add(in[i] * weight[w]);
        in_grads[i].add(out_grad[o] * weight[w]);
        weight_grads[w].add(out_grad[o] * in[i]);
      }
    }
  }

  const int bits = sum_bits(test.accuracy(), dtype);
  Estimates expected;
  for (std::int64_t o = 0; o < out.numel(); ++o) {
    if (parts.bias) outs[o].add(bias[o % filters]);
    Estimate& total = expected.emplace_back(outs[o].total(bits));
    if (parts.bias && test.accuracy().narrow_bias)
      total.error += narrowing_error(dtype, total.value, bias[o % filters]);
  }
  test.expect("out", out, expected);
  if (parts.in_grad) test.expect("in_grad", in_grad, totals(in_grads, bits));
  if (parts.weight_grad) test.expect("weight_grad", weight_grad, totals(weight_grads, bits));
}

/// The backward pass shows whether the places are right.
void max_pool(Fixture& test, DType dtype, const Geometry& geometry, const Fill& fill) {
  const std::int64_t channels = geometry.in[3];
  const Array in = test.input(dtype, geometry.in, fill);
  const Array out_grad = test.input(dtype, geometry.out);
  const Tensor out = test.output(dtype, geometry.out);
  const Tensor out_alone = test.output(dtype, geometry.out);
  const Tensor places = Tensor::zeros(test.device(), geometry.out, DType::I32);
  const Tensor in_grad = test.output(dtype, geometry.in);
  const Window& window = geometry.window;
  test.run(op::MaxPool{.window = window, .in = in, .out = out, .places = places});
  test.run(op::MaxPool{.window = window, .in = in, .out = out_alone});
  test.run(op::MaxPoolBackward{.window = window, .places = places, .out_grad = out_grad, .in_grad = in_grad});

  std::vector<std::int64_t> chosen(out.numel(), -1);
  for (const Meeting& meeting : geometry.meetings()) {
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      std::int64_t& best = chosen[meeting.stop * channels + channel];
      const std::int64_t i = meeting.pixel * channels + channel;
      if (best < 0 || in[i] > in[best] || (std::isnan(in[i]) && !std::isnan(in[best]))) best = i;
    }
  }
  Estimates expected;
  Sums in_grads(in.size());
  for (std::int64_t o = 0; o < out.numel(); ++o) {
    expected.emplace_back(in[chosen[o]]);
    in_grads[chosen[o]].add(out_grad[o]);
  }
  test.expect("out", out, expected);
  test.expect_same("out without places", out_alone, out);
  test.expect("in_grad", in_grad, totals(in_grads));
}

void add_convolutions(Table& table, DType dtype) {
  const Geometry odd({2, 9, 7, 5}, {.size = 3, .stride = 2, .padding = 1}, 10);
  const Geometry unpadded({3, 6, 5, 3}, {.size = 2}, 17);
  const std::vector<Geometry> geometries{
      odd,
      unpadded,
      {{2, 6, 6, 16}, {.size = 3}, 32},
      {{0, 5, 5, 2}, {.size = 3}, 4},
      {{2, 13, 14, 1}, {.size = 3}, 32},                           // A first layer, and more than one band of stops.
      {{1, 1, 1, 1}, {.size = 1}, 1},                              // One number.
      {{2, 2, 3, 2}, {.size = 5, .padding = 2}, 3},                // A window that is larger than the image.
      {{2, 8, 9, 4}, {.size = 2, .stride = 3}, 5},                 // Pixels that no window covers.
      {{1, 3, 3, 40}, {.size = 1, .stride = 2, .padding = 2}, 70}  // Windows that cover no pixel.
  };
  for (const Geometry& geometry : geometries) table.add("convolve", convolve, dtype, geometry, kWhole, kNormal);
  table.add("convolve", convolve, dtype, odd, Parts{.name = "first-layer", .bias = false, .in_grad = false}, kNormal);
  table.add("convolve", convolve, dtype, odd, Parts{.name = "frozen", .weight_grad = false}, kNormal);
  const Parts sparse{.name = "sparse", .sparse = true};
  table.add("convolve", convolve, dtype, Geometry({1, 12, 13, 35}, {.size = 3}, 7), sparse, kNormal);
  for (const Fill& fill : {kNormal, kZeros, kNanInside}) {
    table.add("convolve", convolve, dtype, Geometry({2, 6, 6, 16}, {.size = 2, .stride = 2}, 20), sparse, fill);
  }
  // Without padding, whose zeros may or may not be multiplied.
  for (const Fill& fill : kNonFiniteFills) table.add("convolve", convolve, dtype, unpadded, kWhole, fill);
}

void add_pools(Table& table, DType dtype) {
  constexpr Fill kNegative{.name = "negative", .mean = -5};  // The padding must not win.
  constexpr Fill kLowest{.name = "lowest", .mean = -kInfinity, .reach = 0};
  const Geometry overlapping({2, 9, 7, 5}, {.size = 3, .stride = 2, .padding = 1}, 5);
  const std::vector<Geometry> geometries{{{2, 6, 6, 16}, {.size = 2, .stride = 2}, 16},
                                         {{0, 4, 4, 3}, {.size = 2, .stride = 2}, 3},
                                         {{3, 5, 7, 19}, {.size = 2, .stride = 2}, 19},
                                         {{2, 8, 9, 1}, {.size = 2, .stride = 3}, 1},
                                         {{1, 2, 3, 9}, {.size = 4, .padding = 3}, 9}};
  for (const Geometry& geometry : geometries) table.add("max_pool", max_pool, dtype, geometry, kNormal);
  for (const Fill& fill : {kNormal, kZeros, kNegative, kLowest})
    table.add("max_pool", max_pool, dtype, overlapping, fill);
  for (const Fill& fill : kNonFiniteFills) table.add("max_pool", max_pool, dtype, overlapping, fill);
}

}  // namespace

void add_convolution_pooling_cases(Table& table) {
  for (const DType dtype : kPlainDTypes) {
    add_convolutions(table, dtype);
    add_pools(table, dtype);
  }
  // Enough images for a backend to spread over its threads.
  table.add("convolve", convolve, DType::BF16, Geometry({35, 12, 12, 2}, {.size = 3, .padding = 1}, 8), kWhole,
            kNormal);
  // Enough channels to read the patches in place, and more stops than a band holds.
  const Geometry deep({1, 21, 19, 34}, {.size = 3, .stride = 2, .padding = 1}, 35);
  for (const DType half : {DType::BF16, DType::F16}) table.add("convolve", convolve, half, deep, kWhole, kNormal);
  // Enough channels for Winograd's filtering, with tiles that overhang the result, and more of them than a band holds.
  for (const DType half : {DType::BF16, DType::F16}) {
    table.add("convolve", convolve, half, Geometry({3, 9, 7, 19}, {.size = 3, .padding = 1}, 35), kWhole, kNormal);
    table.add("convolve", convolve, half, Geometry({1, 7, 6, 16}, {.size = 3}, 5), kWhole, kNanInside);
  }
  table.add("max_pool", max_pool, DType::BF16, Geometry({9, 16, 16, 32}, {.size = 2, .stride = 2}, 32), kNormal);
}

}  // namespace fp8train::check
