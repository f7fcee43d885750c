// Offloading changes no result. The emulated GPU's tests show that of the streams.
#include <array>

#include "backend/meta/meta_backend.hpp"
#include "backend/offloading_backend.hpp"
#include "engine/checkpoint/runs.hpp"
#include "nn/token_tables.hpp"
#include "support/catch.hpp"
#include "zero/support.hpp"

namespace fp8train::test {
namespace {

/// With a device of its own that has a host, alone or with the other ranks.
Runtime offloading(bool with_ranks) {
  return with_ranks ? Runtime(offloading_device(), ranks().communicator()) : Runtime(offloading_device());
}

OffloadingBackend& counts_of(const Runtime& runtime) {
  return dynamic_cast<OffloadingBackend&>(backend_of(runtime.device()));
}

/// Bit 0 offloads the optimizer, bit 1 the parameters, and bit 2 the activations.
EngineOptions with_offloads(int set, EngineOptions options) {
  options.offload_optimizer = (set & 1) != 0;
  options.offload_param = (set & 2) != 0;
  options.activation_offloading = (set & 4) != 0;
  return options;
}

/// Its steps have as many micro-batches as announced, more, and fewer, and evaluations lie between some.
Trained train_unevenly(const Runtime& runtime, const EngineOptions& options, bool freezes = false) {
  TinyLm model(runtime.device(), /*dropout=*/0.1F);
  if (freezes) {
    for (const Parameter& weight : {model.embedding.weight(), model.blocks[0].qkv.weight(), model.blocks[1].up.bias()})
      weight.freeze();
  }
  Engine engine(runtime, model, options);
  Trained trained;
  int batch = 7 * runtime.rank();
  for (const int micro_batches : {2, 4, 1, 2}) {
    for (int i = 0; i < micro_batches; ++i) engine.backward(model(rows_for_step(batch++)), {.step_targets = 1 << 18});
    const StepReport report = engine.step();
    REQUIRE_FALSE(report.skipped);
    trained.add(report);
    if (micro_batches != 1) continue;
    const Engine::Evaluation evaluation(engine);
    trained.losses.push_back(model(rows_for_step(0)).sum());
  }
  trained.weights = values_of(engine, model);
  return trained;
}

TEST_CASE("offloading changes no bit at any level") {
  EngineOptions options = stateful_options(GENERATE(from_range(kAllLevels)));
  options.fp8.recipe = GENERATE(Recipe::Delayed, Recipe::Blockwise, Recipe::Mxfp8);
  const bool freezes = GENERATE(false, true);
  const int set = std::array{1, 2, 3, 7}.at(ranks().rank());  // Each works alone, so they share the cases.
  CAPTURE(options.opt_level, options.fp8.recipe, freezes, set);
  const Runtime runtime = offloading(false);
  CHECK((train_unevenly(runtime, with_offloads(set, options), freezes) == train_unevenly(alone(), options, freezes)));
  CHECK(counts_of(runtime).loaded_bytes > 0);
}

TEST_CASE("offloading changes no bit at any stage") {
  EngineOptions options = stateful_options(OptLevel::O3, GENERATE(from_range(kAllStages)));
  options.precision = GENERATE(Precision::FP8, Precision::FP32);
  const bool freezes = GENERATE(false, true);
  const Trained expected = train_unevenly(ranks(), options, freezes);
  for (const int set : {1, 2, 7}) {
    CAPTURE(options.zero_stage, options.precision, freezes, set);
    CHECK((train_unevenly(offloading(true), with_offloads(set, options), freezes) == expected));
  }
}

TEST_CASE("an offloaded run saves what a deferred update has yet to write and resumes from it") {
  const TempDir dir;
  const EngineOptions options = stateful_options(GENERATE(OptLevel::O2, OptLevel::O3));
  Run plain(options);
  Run first(offloading(false), with_offloads(7, options));
  for (Run* run : {&plain, &first}) run->train_to(3);
  const std::string state = plain.fingerprint(dir.path());
  CHECK(first.fingerprint(dir.path()) == state);

  Run resumed(offloading(false), with_offloads(7, options));
  resumed.train_to(1);  // Its update must not land on what is loaded.
  resumed.engine.load(dir.path());
  for (Run* run : {&plain, &resumed}) run->train_to(Run::kOverflowStep + 2);
  CHECK(resumed.fingerprint(dir.path()) == plain.fingerprint(dir.path()));
}

/// Each call runs the blocks that it is given, in that order.
struct Chosen : Module<Chosen> {
  static constexpr int kWidth = 128;
  static constexpr int kBlocks = 12;

  Chosen() {
    for (int i = 0; i < kBlocks; ++i) blocks.emplace_back(kWidth, kWidth, LinearOptions{.bias = false});
    register_module("blocks", blocks);
  }

  Loss forward(const Device& device, const std::vector<int>& order) {
    Tensor x = Tensor::from_host(device, {1, kWidth}, std::vector<float>(kWidth, 1));
    for (const int block : order) x = blocks[block](x);
    return cross_entropy(x, Tensor::from_host(device, {1}, std::vector<std::int32_t>{3}));
  }

  ModuleList<Linear> blocks;
};

TEST_CASE("units that are left out or repeated or used in another order get their update") {
  const OptLevel level = GENERATE(OptLevel::O2, OptLevel::O3);
  const auto train = [&](const Runtime& runtime, int set) {
    Chosen model;
    Engine engine(runtime, model, with_offloads(set, {.opt_level = level, .learning_rate = 0.01, .weight_decay = 0.1}));
    for (const std::vector<int>& order : {std::vector{0, 1, 2}, {0, 2}, {9, 3, 3, 0}, {0, 1, 0, 11}, {4}}) {
      engine.backward(model(runtime.device(), order));
      engine.step();
    }
    return values_of(engine, model);
  };
  const std::vector<float> expected = train(alone(), 0);
  for (const int set : {1, 2, 3}) CHECK(train(offloading(false), set) == expected);
}

TEST_CASE("a layer whose update is still to come cannot be read outside a call") {
  const Runtime runtime = offloading(false);
  Chosen model;
  Engine engine(runtime, model, with_offloads(1, {}));
  engine.backward(model(runtime.device(), std::vector{0}));
  engine.step();
  const Tensor x = Tensor::zeros(runtime.device(), {1, Chosen::kWidth}, DType::BF16);
  CHECK_THROWS_WITH(model.blocks[0].forward(x), mentions("outside a call"));
}

/// A table that is far larger than the rest, with rows that straddle blocks. It is looked up twice.
struct LargeTable : Module<LargeTable> {
  static constexpr int kRows = 20'001;
  static constexpr int kWidth = 24;

  LargeTable() {
    register_module("tokens", tokens);
    register_module("hidden", hidden);
    register_module("out", out);
  }

  Loss forward(const Device& device, std::int32_t seed) {
    std::vector<std::int32_t> ids{-1, 0, 0, kRows - 1};
    for (std::int32_t id = seed; id < kRows; id += 1234) ids.push_back(id);
    const auto upload = [&] { return Tensor::from_host(device, {std::ssize(ids)}, ids); };
    const Tensor first = tokens(upload());
    std::ranges::reverse(ids);
    const Tensor logits = out(hidden(add(first, tokens(upload()))));
    std::ranges::fill(ids, seed);
    return cross_entropy(logits, upload());
  }

  TokenEmbedding tokens{kRows, kWidth};
  Linear hidden{kWidth, kWidth};
  Linear out{kWidth, kWidth};
};

TEST_CASE("a table of embeddings that streams in pieces gives the same bits") {
  const Precision precision = GENERATE(Precision::FP8, Precision::BF16);
  const bool frozen = GENERATE(false, true);
  const int stage = GENERATE(-1, 0, 2, 3);  // -1 is one rank alone.
  CAPTURE(precision, frozen, stage);
  const auto train = [&](const Runtime& runtime, int set) {
    LargeTable model;
    if (frozen) model.tokens.weight().freeze();
    const EngineOptions options{.precision = precision, .zero_stage = std::max(stage, 0), .learning_rate = 0.01};
    Engine engine(runtime, model, with_offloads(set, options));
    for (int batch = 0; batch < 4; ++batch) {
      engine.backward(model(runtime.device(), batch % 3 + runtime.rank()));
      if (batch % 2 == 1) engine.step();
    }
    return values_of(engine, model);
  };
  const std::vector<float> expected = train(stage < 0 ? alone() : ranks(), 0);
  for (const int set : {2, 3}) CHECK((train(offloading(stage >= 0), set) == expected));
}

TEST_CASE("a frozen table of embeddings is never complete on the device") {
  const Runtime runtime(make_meta_device({.gpu = true}));
  LargeTable model;
  model.tokens.weight().freeze();
  Engine engine(runtime, model, with_offloads(3, {}));
  engine.backward(model(runtime.device(), 0));
  CHECK(peak_by_use(runtime.device())[MemoryUse::State] < model.tokens.weight().numel() * size_of(DType::BF16) * 3 / 4);
}

TEST_CASE("a step moves each offloaded byte once in each pass and the device holds a few units") {
  const Runtime runtime = offloading(false);
  Chosen model;
  Engine engine(runtime, model, with_offloads(3, {}));
  std::vector<int> all(Chosen::kBlocks);
  for (int block = 0; block < Chosen::kBlocks; ++block) all[block] = block;
  OffloadingBackend& counts = counts_of(runtime);
  for (int step = 0; step < 3; ++step) {
    counts.loaded_bytes = counts.stored_bytes = 0;
    engine.backward(model(runtime.device(), all));
    engine.step();
  }
  const auto parameters = static_cast<double>(engine.summary().parameters);
  // In: 6 bytes for the update, whose working weights the forward pass takes over, and those again for the backward
  // pass. Out: 5 bytes from the update, the working weights and the gradient. Block scales add a little.
  CHECK(static_cast<double>(counts.loaded_bytes) / parameters == Approx(7).margin(0.15));
  CHECK(static_cast<double>(counts.stored_bytes) / parameters == Approx(7).margin(0.15));
  CHECK(runtime.device().peak_memory_bytes() < engine.summary().state_bytes / 4);
}

}  // namespace
}  // namespace fp8train::test
