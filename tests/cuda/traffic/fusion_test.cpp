// What spares the GPU a pass changes no bit.
#include <cmath>
#include <vector>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/meta/meta_backend.hpp"
#include "emulator/machine.hpp"
#include "fp8train/fp8train.hpp"
#include "nn/fused.hpp"
#include "support/catch.hpp"
#include "support/tiny_lm.hpp"

namespace fp8train {
namespace {

constexpr std::int64_t kWidth = 16;
constexpr std::int64_t kInner = 128;

struct GatedNet : Module<GatedNet> {
  explicit GatedNet(bool fuse) : fused(fuse) {
    register_module("first", first);
    register_module("norm", norm);
    register_module("gate_up", gate_up);
    register_module("down", down);
  }

  Tensor forward(const Tensor& x) {
    if (fused) return apply_gated_mlp(gate_up, down, pending_norm(norm, {.branch = first(x)}).branch);
    return down(swiglu(gate_up(norm(first(x)))));
  }

  bool fused;
  Linear first{kWidth, kWidth};
  RmsNorm norm{kWidth};
  Linear gate_up{kWidth, 2 * kInner, {.bias = false}};
  Linear down{kInner, kWidth};
};

struct Outcome {
  std::vector<float> weights;
  std::int64_t launches;
};

/// Three steps of three micro-batches, whatever the options announce.
Outcome train_gated_net(bool fused, EngineOptions options) {
  const emulator::Machine machine({.timing = emulator::Timing::Random});
  const Runtime runtime(make_cuda_device());
  GatedNet net(fused);
  options.learning_rate = 0.05;
  Engine engine(runtime, net, options);
  std::vector<float> values(3 * kWidth);
  for (int batch = 1; batch <= 9; ++batch) {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i * batch));
    const Tensor x = Tensor::from_host(runtime.device(), {3, kWidth}, values);
    engine.backward(cross_entropy(net(x), Tensor::from_host(runtime.device(), {3}, std::vector{1, 2, batch})));
    if (batch % 3 == 0) REQUIRE_FALSE(engine.step().skipped);
  }
  return {.weights = test::values_of(engine, net), .launches = machine.counters().launches};
}

TEST_CASE("casts that compute the norm and the SwiGLU give the same weights in fewer launches") {
  const EngineOptions options{.fp8 = {.recipe = GENERATE(Recipe::Current, Recipe::Delayed, Recipe::Blockwise)}};
  const Outcome fused = train_gated_net(true, options);
  const Outcome apart = train_gated_net(false, options);
  CHECK((fused.weights == apart.weights));
  CHECK((fused.launches < apart.launches) == (options.fp8.recipe != Recipe::Current));
}

TEST_CASE("kept transposes give the same weights") {
  // Otherwise only the run that does not announce its micro-batches would widen their sum.
  const Fp8Options fp8{.recipe = GENERATE(Recipe::Current, Recipe::Blockwise), .grad_dtype = GradientStorage::BF16};
  CHECK((train_gated_net(false, {.gradient_accumulation_steps = 3, .fp8 = fp8}).weights ==
         train_gated_net(false, {.fp8 = fp8}).weights));
}

TEST_CASE("kept transposes count as state on a GPU and in its plan and not on the CPU") {
  const emulator::Machine machine;
  const auto added_on = [](const Device& device, OptLevel level) {
    const auto state_bytes = [&](int micro_batches) {
      Linear layer(kWidth, kInner);
      const Engine engine(Runtime(device), layer, {.opt_level = level, .gradient_accumulation_steps = micro_batches});
      return engine.summary().state_bytes;
    };
    return state_bytes(2) - state_bytes(1);
  };
  const std::int64_t with_scale = kWidth * kInner + size_of(DType::F32);
  CHECK(added_on(make_cuda_device(), OptLevel::O3) == with_scale);
  CHECK(added_on(make_meta_device({.gpu = true}), OptLevel::O3) == with_scale);
  CHECK(added_on(make_cuda_device(), OptLevel::O2) == 0);
  CHECK(added_on(make_cpu_device({.threads = 1}), OptLevel::O3) == 0);
}

}  // namespace
}  // namespace fp8train
