// Convolution, and what it shares with pooling.
#pragma once

#include <string_view>

#include "kernels/common/window.hpp"
#include "ops/tape.hpp"
#include "ops/weight.hpp"

namespace fp8train {

/// Throws a UsageError that names `operation` unless the size, stride and padding are in range.
void require_window(std::string_view operation, const Window& window);
/// Likewise unless `x` is a batch of images that the window fits.
void require_images(std::string_view operation, const Tensor& x, const Window& window);

struct Convolution {
  Window window;
  Weight* weight = nullptr;  ///< [filters, size, size, channels]
  Weight* bias = nullptr;    ///< Optional.
};

Tensor convolve(Tape& tape, const Convolution& layer, const Tensor& x);

}  // namespace fp8train
