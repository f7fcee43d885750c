// Offloading the inputs of users' own blocks.
#include "backend/offloading_backend.hpp"
#include "core/tensor_impl.hpp"
#include "support/catch.hpp"
#include "support/tiny_lm.hpp"

namespace fp8train::test {
namespace {

constexpr std::int64_t kStackRows = 64;
constexpr std::int64_t kStackWidth = 128;
constexpr std::int64_t kStackBlocks = 4;
constexpr std::int64_t kMatrixBytes = kStackRows * kStackWidth * 2;

struct Carried {
  std::vector<Tensor*> tensors() { return {&x, &context, &absent}; }

  Tensor x;
  Tensor context;  ///< Each block hands it on unchanged.
  Tensor absent;
};

struct CarryingBlock : Module<CarryingBlock> {
  explicit CarryingBlock(std::function<void(const Carried&)> watcher) : watch(std::move(watcher)) {
    register_module("layer", layer);
  }

  Carried forward(const Carried& in, const Tensor& gate) {
    watch(in);
    const Tensor gated = layer(in.x) * gate.to(in.x.dtype());
    return {.x = add(gated, in.context), .context = in.context};
  }

  std::function<void(const Carried&)> watch;
  Linear layer{kStackWidth, kStackWidth};
};

struct CarryingStack : Module<CarryingStack> {
  CarryingStack() {
    for (int i = 0; i < kStackBlocks; ++i) blocks.emplace_back([this](const Carried& in) { watch(in); });
    register_module("first", first);
    register_module("blocks", blocks);
  }

  Loss forward(const Tensor& input, const std::function<Tensor()>& make_gate) {
    Carried state{.context = first(input)};
    state.x = add(state.context, state.context);
    const Tensor gate = make_gate();
    for (std::size_t i = 0; i < blocks.size(); ++i) state = blocks[i](state, gate);
    return sum_loss(state.x * state.x);
  }

  std::function<void(const Carried&)> watch = [](const Carried&) {};
  Linear first{kStackWidth, kStackWidth};
  ModuleList<CarryingBlock> blocks;
};

struct StackRun {
  explicit StackRun(const EngineOptions& options, const Device& device = offloading_device())
      : runtime(device), engine(runtime, model, options) {}

  Tensor matrix() const {
    std::vector<float> values(kStackRows * kStackWidth);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 7 % 13) / 8 - 0.75F;
    return Tensor::from_host(runtime.device(), {kStackRows, kStackWidth}, values).to(DType::BF16);
  }

  Loss loss() { return model(matrix(), make_gate); }

  std::vector<float> trained_weights() {
    for (int step = 0; step < 2; ++step) {
      engine.backward(loss() + loss());
      engine.backward(loss() + loss());
      REQUIRE_FALSE(engine.step().skipped);
    }
    return values_of(engine, model);
  }

  OffloadingBackend& backend() const { return dynamic_cast<OffloadingBackend&>(backend_of(runtime.device())); }
  std::int64_t device_bytes() const { return backend().pool().stats().used_bytes; }
  std::int64_t host_bytes() const { return backend_of(backend().pinned_host().value()).pool().stats().used_bytes; }

  Runtime runtime;
  CarryingStack model;
  Engine engine;
  std::function<Tensor()> make_gate = [this] { return matrix(); };
};

TEST_CASE("activation offloading changes no weight") {
  const Precision precision = GENERATE(Precision::BF16, Precision::FP8);
  const std::vector<float> expected = StackRun({.precision = precision}).trained_weights();
  const EngineOptions options{.precision = precision, .activation_offloading = true};
  CHECK((StackRun(options).trained_weights() == expected));
  CHECK((StackRun(options, make_cpu_device({.threads = 1})).trained_weights() == expected));
}

TEST_CASE("an offloaded argument keeps its scales") {
  const auto weights = [](bool offload) {
    StackRun run({.activation_offloading = offload});
    run.make_gate = [&] {
      Tensor gate = run.matrix().to(DType::E4M3);
      gate.impl().scaling = Scaling::PerTensor;
      gate.impl().scales = Tensor::from_host(gate.device(), {1}, std::vector<float>{0.5F});
      return gate;
    };
    return run.trained_weights();
  };
  CHECK((weights(true) == weights(false)));
}

TEST_CASE("each input goes to the host once, and comes back a block early with its amax") {
  StackRun run({.activation_offloading = true});
  std::vector<std::int64_t> stored;
  std::vector<std::int64_t> loaded;
  run.model.watch = [&](const Carried& in) {
    CHECK(in.x.impl().amax.defined());
    stored.push_back(run.backend().stored_bytes / kMatrixBytes);
    loaded.push_back(run.backend().loaded_bytes / kMatrixBytes);
  };
  run.engine.backward(run.loss());
  // The context and the gate count once.
  CHECK(stored == std::vector<std::int64_t>{3, 4, 5, 6, 6, 6, 6, 6});
  CHECK(loaded == std::vector<std::int64_t>{0, 0, 0, 0, 4, 5, 6, 6});
  CHECK(run.host_bytes() == 0);
}

TEST_CASE("a tensor that the caller keeps is not loaded, and a borrowed one is not stored") {
  const bool borrows = GENERATE(false, true);
  StackRun run({.activation_offloading = true});
  const Tensor gate = run.matrix();
  run.make_gate = [&] {
    return borrows ? Tensor::borrow(gate.device(), gate.data(), gate.shape(), gate.dtype()) : gate;
  };
  CHECK((run.trained_weights() == StackRun({}).trained_weights()));
  constexpr int kPasses = 8;  // Two share each backward pass.
  CHECK(run.backend().loaded_bytes == kPasses * (kStackBlocks + 1) * kMatrixBytes);
  CHECK(run.backend().stored_bytes - run.backend().loaded_bytes == (borrows ? 0 : kPasses / 2 * kMatrixBytes));
}

TEST_CASE("offloaded inputs leave the device, and a pass that is dropped frees them") {
  StackRun recomputing({.gradient_checkpointing = true});
  StackRun offloading({.activation_offloading = true});
  recomputing.loss();
  offloading.loss();
  CHECK(recomputing.device_bytes() - offloading.device_bytes() >= (kStackBlocks + 2) * kMatrixBytes);
  CHECK(recomputing.host_bytes() == 0);
  CHECK(offloading.host_bytes() >= (kStackBlocks + 2) * kMatrixBytes);
  offloading.engine.zero_grad();
  CHECK(offloading.host_bytes() == 0);
}

}  // namespace
}  // namespace fp8train::test
