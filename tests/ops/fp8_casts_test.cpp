#include "fp8/casts.hpp"

#include "fp8train/runtime.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

using enum Fp8Casts::Role;

std::vector<float> ranges_after(const Fp8Options& options, const std::vector<float>& amaxes) {
  AmaxHistory history(options);
  std::vector<float> ranges;
  for (const float amax : amaxes) {
    history.push(amax);
    ranges.push_back(history.range());
  }
  return ranges;
}

TEST_CASE("an amax history forgets after its length and adds its margin") {
  using Floats = std::vector<float>;
  CHECK(ranges_after({.amax_history_len = 2}, {1, 8, 2, 3, 1}) == Floats{1, 8, 8, 3, 3});
  CHECK(ranges_after({.amax_compute_algo = AmaxAlgorithm::MostRecent, .margin = 2}, {1, 8, 2}) == Floats{4, 32, 8});
  CHECK(ranges_after({.amax_history_len = 1}, {0, 5, 0}) == Floats{0, 5, 5});
  CHECK(ranges_after({.amax_history_len = 1, .margin = 4}, {1, 3e38F}) == Floats{16, 16});
}

struct OneLayer {
  explicit OneLayer(const Fp8Options& options) : casts(device, options, {"layer"}) { casts.begin_step(1); }

  Operand cast(float amax, Fp8Casts::Role role, bool observe = true) const {
    const Tensor matrix = Tensor::from_host(device, {1, 2}, std::vector{-amax, amax / 4});
    return casts.cast(LayerInput{matrix}, 0, role, {.columns = true, .observe = observe});
  }

  void next_step(double loss_scale) {
    casts.commit(casts.pending().read());
    casts.begin_step(loss_scale);
  }

  Device device = Runtime({.device = "cpu", .threads = 1}).device();
  Fp8Casts casts;
};

TEST_CASE("the format and the recipe choose the dtype and the copies") {
  const auto gradient_of = [](const Fp8Options& options) { return OneLayer(options).cast(1, OutputGradient); };
  CHECK(OneLayer({}).cast(1, Input).rows.dtype() == DType::E4M3);
  CHECK(gradient_of({}).rows.dtype() == DType::E5M2);
  CHECK(gradient_of({.format = Fp8Format::E4M3}).rows.dtype() == DType::E4M3);
  CHECK_FALSE(gradient_of({}).transposed.defined());

  const Operand blockwise = gradient_of({.recipe = Recipe::Blockwise});
  CHECK(blockwise.rows.dtype() == DType::E4M3);
  CHECK(blockwise.transposed.scales().shape() == Shape{2, 1});
}

TEST_CASE("MXFP8 casts each orientation of a weight from its own values, with scales rounded up") {
  const OneLayer layer({.recipe = Recipe::Mxfp8});
  constexpr float kSmall = 0x1p-20F;
  std::vector<float> values(80, kSmall);
  values[0] = 449;  // The rest of its block underflows: in one cast a row, and in the other a column.
  const Tensor weight = Tensor::from_host(layer.device, {2, 40}, values);

  const Tensor rows = layer.casts.cast_weight(weight, /*transposed=*/false);
  CHECK(rows.scales().to_floats() == std::vector{2.0F, 0x1p-28F, 0x1p-28F, 0x1p-28F});
  CHECK(rows.to_floats()[31] == 0);
  CHECK(rows.to_floats()[32] == kSmall);
  CHECK(rows.to_floats()[40] == kSmall);

  const Tensor columns = layer.casts.cast_weight(weight, /*transposed=*/true);
  CHECK(columns.slice(0, 2).to_floats() == std::vector{448.0F, 0.0F, kSmall, kSmall});
}

TEST_CASE("current scaling ignores earlier steps") {
  OneLayer layer({});
  layer.cast(1000, Input);
  layer.next_step(1);
  CHECK(layer.cast(7, Input).rows.scales().item() == Approx(7.0 / 448));
}

TEST_CASE("delayed scaling starts from the current amax and then follows its history") {
  OneLayer layer({.recipe = Recipe::Delayed});
  CHECK(layer.cast(3, Input).rows.scales().item() == Approx(3.0 / 448));
  CHECK(layer.cast(2, Input).rows.scales().item() == Approx(2.0 / 448));
  layer.cast(100, Input, /*observe=*/false);
  layer.next_step(1);
  CHECK(layer.cast(1, Input).rows.scales().item() == Approx(3.0 / 448));
}

TEST_CASE("a change of the loss scale moves the scales of gradients alone") {
  OneLayer layer({.recipe = Recipe::Delayed});
  layer.casts.begin_step(1024);
  layer.cast(5, Input);
  layer.cast(1024, OutputGradient);
  layer.next_step(256);
  CHECK(layer.cast(1, Input).rows.scales().item() == Approx(5.0 / 448));
  CHECK(layer.cast(1, OutputGradient).rows.scales().item() == Approx(256.0 / 57344));
}

}  // namespace
}  // namespace fp8train
