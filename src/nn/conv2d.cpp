#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "fp8train/layers.hpp"
#include "nn/layer_support.hpp"
#include "ops/convolution.hpp"

namespace fp8train {
namespace {

Window window_of(std::int64_t kernel_size, const Conv2dOptions& options) {
  return {.size = kernel_size, .stride = options.stride, .padding = options.padding};
}

}  // namespace

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
               const Conv2dOptions& options)
    : options_(options) {
  require_window("Conv2d", window_of(kernel_size, options));
  if (in_channels < 1 || out_channels < 1)
    fail<UsageError>("Conv2d: cannot turn {} channels into {}; it needs at least one", in_channels, out_channels);
  const Initializer initializer = fan_in_uniform(numel_of({kernel_size, kernel_size, in_channels}));
  weight_ = Parameter({out_channels, kernel_size, kernel_size, in_channels}, initializer);
  register_parameter("weight", weight_);
  if (!options.bias) return;
  bias_ = Parameter({out_channels}, initializer);
  register_parameter("bias", bias_);
}

Tensor Conv2d::forward(const Tensor& x) {
  const Window window = window_of(weight_.shape()[1], options_);
  const std::int64_t channels = weight_.shape().back();
  require_images(name_of(*this), x, window);
  if (x.size(-1) != channels) {
    fail<UsageError>("{}: takes images as [batch, height, width, {}], with the channels last, but got {}",
                     name_of(*this), channels, describe(x));
  }
  return convolve(tape_of(*this), {.window = window, .weight = weight_of(weight_), .bias = weight_of(bias_)},
                  input_of(*this, x));
}

}  // namespace fp8train
