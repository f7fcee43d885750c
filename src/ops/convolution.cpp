#include "ops/convolution.hpp"

#include <algorithm>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8train/ops.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

/// For each of size, stride and padding. A place in a window then fits 32 bits.
constexpr std::int64_t kLargestWindow = 1 << 15;

Shape out_shape(const Tensor& x, const Window& window, std::int64_t channels) {
  return {x.size(0), window.stops(x.size(1)), window.stops(x.size(2)), channels};
}

}  // namespace

void require_window(std::string_view operation, const Window& window) {
  const auto require = [&](std::string_view name, std::int64_t value, std::int64_t least) {
    if (value < least || value > kLargestWindow)
      fail<UsageError>("{}: the {} must be from {} to {}, not {}", operation, name, least, kLargestWindow, value);
  };
  require("window's size", window.size, 1);
  require("stride", window.stride, 1);
  require("padding", window.padding, 0);
}

void require_images(std::string_view operation, const Tensor& x, const Window& window) {
  if (x.shape().size() != 4 || x.size(1) == 0 || x.size(2) == 0 || x.size(3) == 0)
    fail<UsageError>("{}: takes images as [batch, height, width, channels], but got {}", operation, describe(x));
  if (std::min(x.size(1), x.size(2)) + 2 * window.padding < window.size) {
    fail<UsageError>("{}: a window of {} does not fit {} as [batch, height, width, channels] with a padding of {}",
                     operation, window.size, describe(x), window.padding);
  }
}

Tensor convolve(Tape& tape, const Convolution& layer, const Tensor& x) {
  Tensor out = Tensor::empty(x.device(), out_shape(x, layer.window, layer.weight->shape()[0]), x.dtype());
  backend_of(x).run(op::Convolve{.window = layer.window,
                                 .in = x,
                                 .weight = plain_values(layer.weight),
                                 .bias = plain_values(layer.bias),
                                 .out = out});
  if (!tape.recording()) return out;

  if (const Edge to_x(x); to_x || is_trainable(layer.weight) || is_trainable(layer.bias)) {
    tape.record(out, [layer, x, to_x](const Tensor& out_grad) {
      Backend& backend = backend_of(x);
      if (const Tensor sums = gradient_sum(layer.bias); sums.defined())
        backend.run(op::ColumnSums{.in = out_grad, .sums = sums});
      const Tensor in_grad = to_x ? empty_like(x) : Tensor();
      backend.run(op::ConvolveBackward{.window = layer.window,
                                       .in = x,
                                       .weight = plain_values(layer.weight),
                                       .out_grad = out_grad,
                                       .in_grad = in_grad,
                                       .weight_grad = gradient_sum(layer.weight)});
      to_x.add(in_grad);
    });
  }
  return out;
}

Tensor max_pool2d(const Tensor& x, std::int64_t size, const PoolOptions& options) {
  constexpr std::string_view kName = "max_pool2d";
  const Window window{.size = size, .stride = options.stride.value_or(size), .padding = options.padding};
  require_plain(kName, x);
  require_window(kName, window);
  if (window.padding >= size)
    fail<UsageError>("{}: a padding of {} would leave a window of {} without a pixel", kName, window.padding, size);
  require_images(kName, x, window);

  Tape* const tape = recording_tape(x);
  Tensor out = Tensor::empty(x.device(), out_shape(x, window, x.size(3)), x.dtype());
  const Tensor places = tape != nullptr ? Tensor::empty(x.device(), out.shape(), DType::I32) : Tensor();
  backend_of(x).run(op::MaxPool{.window = window, .in = x, .out = out, .places = places});

  if (tape != nullptr) {
    tape->record(out, [window, places, shape = x.shape(), to_x = Edge(x)](const Tensor& out_grad) {
      const Tensor in_grad = Tensor::empty(out_grad.device(), shape, out_grad.dtype());
      backend_of(out_grad).run(
          op::MaxPoolBackward{.window = window, .places = places, .out_grad = out_grad, .in_grad = in_grad});
      to_x.add(in_grad);
    });
  }
  return out;
}

}  // namespace fp8train
