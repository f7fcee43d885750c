// Convolution and pooling, at the shapes of the MNIST network's second layer.
#include <algorithm>

#include "diagnostics/bench/harness.hpp"

namespace fp8train::bench {

void measure_images(const Harness& harness) {
  constexpr std::int64_t kChannels = 32;
  constexpr std::int64_t kFilters = 64;
  constexpr std::int64_t kSide = 24;
  constexpr int kSize = 3;
  const std::int64_t batch = std::max<std::int64_t>(harness.sizes().tokens / 16, 1);
  const auto images = [&](std::int64_t side, std::int64_t channels) {
    return harness.random({batch, side, side, channels}, DType::BF16);
  };

  const op::Convolve convolve{.window = {.size = kSize, .stride = 1, .padding = 0},
                              .in = images(kSide + kSize - 1, kChannels),
                              .weight = harness.random({kFilters, kSize, kSize, kChannels}, DType::BF16),
                              .out = images(kSide, kFilters)};
  const auto product = static_cast<double>(2 * batch * kSide * kSide * convolve.weight.numel());
  harness.measure("convolution bf16 forward", {Bound::Bf16, product}, convolve);
  harness.measure("convolution bf16 backward", {Bound::Bf16, 2 * product},
                  op::ConvolveBackward{.window = convolve.window,
                                       .in = convolve.in,
                                       .weight = convolve.weight,
                                       .out_grad = images(kSide, kFilters),
                                       .in_grad = empty_like(convolve.in),
                                       .weight_grad = harness.random(convolve.weight.shape(), DType::F32)});

  const Tensor pooled = images(kSide / 2, kFilters);
  const op::MaxPool pool{.window = {.size = 2, .stride = 2, .padding = 0},
                         .in = images(kSide, kFilters),
                         .out = pooled,
                         .places = Tensor::zeros(harness.device(), pooled.shape(), DType::I32)};
  const Work work = traffic({pool.in, pool.out, pool.places});
  harness.measure("layer max pool forward", work, pool);
  harness.measure(
      "layer max pool backward", work,
      op::MaxPoolBackward{.window = pool.window, .places = pool.places, .out_grad = pooled, .in_grad = convolve.out});
}

}  // namespace fp8train::bench
