// When weights are all-gathered and gradients reduce-scattered, and how often the hosts wait for each other.
#include <string>

#include "kernels/common/config.hpp"
#include "support/catch.hpp"
#include "zero/support.hpp"

namespace fp8train::test {
namespace {

/// Writes H for a collective of the hosts, g for an all-gather and r for a reduce-scatter. A unit is known by its size.
class Recorder final : public Communicator {
 public:
  int rank() const override { return real_.rank(); }
  int size() const override { return real_.size(); }
  const Subgroups& subgroups() const override { return real_.subgroups(); }
  std::string description() const override { return real_.description(); }
  std::vector<std::string> all_gather(std::string_view purpose, std::string_view bytes) override {
    log += " H";
    return real_.all_gather(purpose, bytes);
  }

  std::string log;

 private:
  static std::string unit_of(const Message& part) { return std::to_string(part.tensor.numel() / kShardGranule - 1); }

  std::unique_ptr<Transfer> start_all_to_all(std::span<const Message> sends,
                                             std::span<const Message> receives) override {
    if (!sends.empty()) log += " r" + unit_of(sends.front());
    return real_.all_to_all(sends, receives);
  }
  std::unique_ptr<Transfer> start_all_gather(std::span<const Message> pieces) override {
    log += " g" + unit_of(pieces.front());
    return real_.all_gather_tensors(pieces);
  }
  void run_all_reduce_max(const Tensor& magnitudes) override { real_.all_reduce_max(magnitudes); }

  Communicator& real_ = *ranks().communicator();
};

/// Writes a * when it computes, in either pass.
struct LoggedBlock : Module<LoggedBlock> {
  explicit LoggedBlock(std::int64_t unit) : weight({1, 4 * kShardGranule * (unit + 1)}, init::constant(1)) {
    register_parameter("weight", weight);
  }

  Tensor forward(const Tensor& x, std::string* log) {
    *log += " *";
    return with_backward(x, {x, parameter_values(*this, weight)}, [log](const Tensor& gradient) {
      *log += " *";
      return std::vector{gradient, Tensor()};
    });
  }

  Parameter weight;
};

struct LoggedNet : Module<LoggedNet> {
  LoggedNet() {
    for (int unit = 0; unit < 3; ++unit) blocks.emplace_back(unit);
    register_module("blocks", blocks);
  }

  Loss forward(const std::vector<int>& path, std::string* log) {
    Tensor x = Tensor::zeros(ranks().device(), {1}, DType::F32);
    for (const int unit : path) x = blocks[unit](x, log);
    return sum_loss(x);
  }

  ModuleList<LoggedBlock> blocks;
};

struct LoggedRun {
  explicit LoggedRun(int stage)
      : engine(Runtime(ranks().device(), recorder), model, {.precision = Precision::FP32, .zero_stage = stage}) {}

  /// The log of a forward and a backward pass.
  std::string micro_batch(const std::vector<int>& path) {
    recorder->log.clear();
    engine.backward(model(path, &recorder->log));
    return recorder->log;
  }

  std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>();
  LoggedNet model;
  Engine engine;
};

TEST_CASE("a unit's reduce-scatter starts before the next unit's backward pass") {
  CHECK(LoggedRun(2).micro_batch({0, 1, 2}) == " * * * * r2 * r1 * r0");
}

TEST_CASE("from the first pass on the next unit's all-gather starts before this one computes") {
  LoggedRun run(3);
  for (int pass = 0; pass < 2; ++pass) CHECK(run.micro_batch({0, 1, 2}) == " H g0 g1 * g2 * * * H g1 g0 r2 * r1 * r0");
}

TEST_CASE("a new path costs one pass of wasted all-gathers and is then predicted") {
  LoggedRun run(3);
  CHECK(run.micro_batch({0, 2}) == " H g0 g1 * g2 * * H g0 r2 r1 * r0");
  CHECK(run.micro_batch({0, 2}) == " H g0 g2 * * * H g0 r2 r1 * r0");
}

TEST_CASE("a path that keeps changing is not predicted") {
  LoggedRun run(3);
  run.micro_batch({0, 2});
  run.micro_batch({0, 1});
  CHECK(run.micro_batch({0, 2}).starts_with(" H g0 * H g2 *"));
}

TEST_CASE("at stage 3 the hosts of a model with a fixed order talk once a pass and never for a unit") {
  const auto recorder = std::make_shared<Recorder>();
  const auto host_collectives = [&] { return std::ranges::count(std::exchange(recorder->log, ""), 'H'); };
  TinyLm model(ranks().device());
  Engine engine(Runtime(ranks().device(), recorder), model,
                {.zero_stage = 3, .gradient_accumulation_steps = 2, .gradient_checkpointing = GENERATE(false, true)});
  host_collectives();
  const TokenRows rows = ranks().rank() == 1 ? TokenRows() : rows_for_step(ranks().rank());
  for (int step = 0; step < 2; ++step) {
    for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {
      engine.backward(model(rows));
      CHECK(host_collectives() == 2);
    }
    engine.step();
    CHECK(host_collectives() == 2);  // The end of the passes, and the step's all-reduce.
    {
      const Engine::Evaluation evaluation(engine);
      for (int pass = 0; pass < ranks().rank(); ++pass) model(rows);
    }
    CHECK(host_collectives() == 3 + 1);  // The passes of rank 3, and their end.
  }
}

TEST_CASE("weights that are cast on use are held only in the form and for the passes that read them") {
  struct Tied : Module<Tied> {
    Tied() {
      register_module("table", table);
      register_module("head", head);
    }

    Embedding table{256, 64};
    Linear head{table.weight()};
  } model;
  Engine engine(alone(), model, {.opt_level = OptLevel::O2});
  const std::int64_t kept = engine.summary().state_bytes;
  const auto held = [&] { return engine.summary().state_bytes - kept; };
  const Tensor hidden = model.table(Tensor::from_host(ranks().device(), {1}, std::vector<std::int32_t>{3}));
  CHECK(held() == 0);
  const Loss loss = sum_loss(model.head(hidden));
  CHECK(held() == 256 * 64 + 4);  // E4M3 and its scale, for the start of the backward pass.
  engine.backward(loss);
  CHECK(held() == 0);
}

}  // namespace
}  // namespace fp8train::test
