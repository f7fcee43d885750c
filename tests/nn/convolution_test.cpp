#include <numeric>

#include "fp8train/engine.hpp"
#include "fp8train/error.hpp"
#include "fp8train/layers.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

using Floats = std::vector<float>;

/// One image of one channel, whose pixels are 0, 1, 2 and so on.
Tensor counting_image(const Runtime& runtime, std::int64_t height, std::int64_t width) {
  Floats pixels(height * width);
  std::iota(pixels.begin(), pixels.end(), 0.0F);
  return Tensor::from_host(runtime.device(), {1, height, width, 1}, pixels);
}

TEST_CASE("a convolution slides its kernel, unflipped, over the padded image") {
  const Runtime runtime;
  Conv2d layer(1, 1, 2, {.stride = 2, .padding = 1});
  layer.weight().set_initializer([](const InitialValues& request) {
    std::iota(request.values.begin(), request.values.end(), static_cast<float>(request.first + 1));
  });
  layer.bias().set_initializer(init::constant(0.5F));
  const Engine engine(runtime, layer, {.precision = Precision::BF16});
  const Tensor y = layer(counting_image(runtime, 2, 3));
  CHECK(y.shape() == Shape{1, 2, 2, 1});
  CHECK(y.dtype() == DType::BF16);
  CHECK(y.to_floats() == Floats{0.5F, 11.5F, 6.5F, 14.5F});
}

TEST_CASE("max-pooling strides by its size, and drops what is left over") {
  const Runtime runtime;
  const Tensor image = counting_image(runtime, 3, 5);
  CHECK(max_pool2d(image, 2).to_floats() == Floats{6, 8});
  CHECK(max_pool2d(image, 2, {.stride = 3, .padding = 1}).to_floats() == Floats{0, 3, 10, 13});
}

TEST_CASE("convolution and pooling name what they cannot take") {
  const Runtime runtime;
  const Tensor image = counting_image(runtime, 2, 3);
  CHECK_THROWS_WITH(Conv2d(1, 1, 0), mentions("size must be from 1"));
  CHECK_THROWS_WITH(Conv2d(1, 1, 3, {.stride = 0}), mentions("stride must be from 1"));
  CHECK_THROWS_WITH(Conv2d(1, 1, 3, {.padding = -1}), mentions("padding must be from 0"));
  CHECK_THROWS_WITH(Conv2d(0, 1, 3), mentions("0 channels"));
  CHECK_THROWS_WITH(max_pool2d(image, 2, {.padding = 2}), mentions("without a pixel"));
  CHECK_THROWS_WITH(max_pool2d(image, 3), mentions("a window of 3 does not fit"));
  CHECK_THROWS_WITH(max_pool2d(image.reshape({2, 3}), 1), mentions("[batch, height, width, channels]"));

  Conv2d layer(3, 4, 1);
  const Engine engine(runtime, layer);
  CHECK_THROWS_AS(layer(image), UsageError);
  CHECK_THROWS_WITH(layer(image), mentions("with the channels last"));
}

}  // namespace
}  // namespace fp8train
