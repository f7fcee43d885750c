// Four ranks that are told that they are on several nodes.
#include <cmath>
#include <string>

#include "backend/offloading_backend.hpp"
#include "comm/mpi_communicator.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"
#include "zero/support.hpp"

namespace fp8train::test {
namespace {

using Layout = std::vector<int>;

const Layout kOneNode = {0, 0, 0, 0};
const Layout kTwoNodes = {0, 0, 1, 1};
const Layout kFourNodes = {0, 1, 2, 3};
const std::vector<Layout> kRelayingLayouts = {kTwoNodes, {0, 1, 0, 1}, {0, 1, 1, 1}, {0, 1, 2, 1}};

/// Watches the all-to-alls. The log has an n for each that stays within the node, and an x for each other.
class OnNodes final : public Communicator {
 public:
  explicit OnNodes(const Layout& layout) : real_(join_ranks({.timeout = 120, .node_labels = layout})) {}

  int rank() const override { return real_->rank(); }
  int size() const override { return real_->size(); }
  const Subgroups& subgroups() const override { return real_->subgroups(); }
  std::string description() const override { return real_->description(); }
  std::vector<std::string> all_gather(std::string_view purpose, std::string_view bytes) override {
    return real_->all_gather(purpose, bytes);
  }

  std::int64_t bytes_to_other_nodes = 0;
  std::string log;

 private:
  /// Adds a w to the log when it is waited for, if it left the node.
  struct Watched final : Transfer {
    Watched(std::unique_ptr<Transfer> transfer, std::string* crossing_log)
        : real(std::move(transfer)), log(crossing_log) {}
    void wait() override {
      if (log != nullptr) *log += 'w';
      real->wait();
    }

    std::unique_ptr<Transfer> real;
    std::string* log;
  };

  std::unique_ptr<Transfer> start_all_to_all(std::span<const Message> sends,
                                             std::span<const Message> receives) override {
    std::int64_t crossing = 0;
    for (const auto& [to, tensor] : sends) crossing += subgroups().shares_node_with(to) ? 0 : tensor.nbytes();
    bytes_to_other_nodes += crossing;
    log += crossing > 0 ? 'x' : 'n';
    return std::make_unique<Watched>(real_->all_to_all(sends, receives), crossing > 0 ? &log : nullptr);
  }
  std::unique_ptr<Transfer> start_all_gather(std::span<const Message> pieces) override {
    return real_->all_gather_tensors(pieces);
  }
  void run_all_reduce_max(const Tensor& magnitudes) override { real_->all_reduce_max(magnitudes); }

  std::shared_ptr<Communicator> real_;
};

Runtime on_nodes(const Layout& layout) { return {ranks().device(), std::make_shared<OnNodes>(layout)}; }

StepReport take_step(Engine& engine, TinyLm& model, int micro_batches = 1) {
  const int rank = ranks().rank();
  for (int index = 0; index < micro_batches; ++index)
    engine.backward(model(TokenRows().add(static_cast<int>(7 * engine.steps()) + 3 * index + rank, 5 + rank, 4)));
  return engine.step();
}

Trained train_on(const Layout& layout, EngineOptions options, int micro_batches = 1) {
  options.learning_rate = 1e-2;
  options.adam_epsilon = 1e-4;
  const Device device = options.offload_param ? offloading_device() : ranks().device();
  TinyLm model(device, 0);
  Engine engine({device, std::make_shared<OnNodes>(layout)}, model, options);
  Trained result;
  for (int step = 0; step < 3; ++step) result.add(take_step(engine, model, micro_batches));
  result.weights = values_of(engine, model);
  return result;
}

TEST_CASE("one rank a node gives the bits of one node") {
  for (const int stage : {0, 3})
    CHECK(train_on(kFourNodes, at_stage(stage, {})) == train_on(kOneNode, at_stage(stage, {})));
}

TEST_CASE("on several nodes all stages and bucket sizes are bitwise identical") {
  const Layout layout = GENERATE(from_range(kRelayingLayouts));
  const Trained replicated = train_on(layout, {});
  CHECK(is_same_on_all_ranks(replicated.weights));
  for (const int stage : {1, 2, 3}) CHECK(train_on(layout, at_stage(stage, {})) == replicated);
  for (const int stage : {0, 3}) CHECK(train_on(layout, at_stage(stage, {.reduce_bucket_size = 128})) == replicated);
}

TEST_CASE("on several nodes offloading changes no bit") {
  const Layout layout = GENERATE(Layout{0, 0, 1, 1}, Layout{0, 1, 1, 1});
  EngineOptions options = at_stage(GENERATE(from_range(kAllStages)), {.gradient_accumulation_steps = 2});
  const Trained expected = train_on(layout, options, 3);
  options.offload_optimizer = options.offload_param = true;
  CHECK(train_on(layout, options, 3) == expected);
}

TEST_CASE("in FP32 several nodes equal one with however many micro-batches") {
  const Layout layout = GENERATE(from_range(kRelayingLayouts));
  const EngineOptions options{.precision = Precision::FP32, .gradient_accumulation_steps = 2};
  const Trained one = train_on(kOneNode, options, 3);
  for (const int stage : {0, 2}) {
    const Trained several = train_on(layout, at_stage(stage, options), 3);
    CHECK(relative_error(several.weights, one.weights) < 1e-5);
    CHECK(several.norms.back() == Approx(one.norms.back()).epsilon(1e-4));
  }
}

TEST_CASE("a node's sum is rounded without bias") {
  // Of the two terms, which are exact in E4M3, rounding to nearest would lose the smaller.
  constexpr int kElements = 1 << 14;
  Dictated model(kElements, 0);
  Engine engine(on_nodes(kTwoNodes), model, plain_descent({.zero_stage = 2, .max_grad_norm = 0}));
  std::vector<float> gradient(kElements, std::vector<float>{256, 8, 0, 0}[ranks().rank()]);
  for (int i = 0; i < kElements; i += kStateBlockSize) gradient[i] = ranks().rank() == 0 ? 448 : 0;
  engine.backward(model(gradient));
  const std::vector<float> applied = applied_gradient(engine, model);
  double mean = 0;  // Of the sums that the second node owns.
  for (int i = kElements / 2; i < kElements; ++i) mean += i % kStateBlockSize == 0 ? 0 : 4.0 * applied[i];
  mean /= kElements / 2.0 * (kStateBlockSize - 1) / kStateBlockSize;
  CHECK(mean == Approx(264).margin(1));
}

TEST_CASE("each node sends one copy of the gradient that it does not own") {
  constexpr std::int64_t kElements = 96 * kStateBlockSize;
  const Layout layout = GENERATE(from_range(kRelayingLayouts));
  const auto watched = std::make_shared<OnNodes>(layout);
  Dictated model(kElements, 0);
  Engine engine({ranks().device(), watched}, model, {.precision = Precision::FP32, .zero_stage = 2});
  engine.backward(model(std::vector<float>(kElements, 1)));
  CHECK(ranks().sum(static_cast<double>(watched->bytes_to_other_nodes)) ==
        4.0 * kElements * (watched->subgroups().node_count() - 1));
}

/// Writes a * when its backward pass runs.
struct NotedBlock : Module<NotedBlock> {
  NotedBlock() { register_parameter("weight", weight); }

  Tensor forward(const Tensor& x, std::string* log) {
    return with_backward(x, {x, parameter_values(*this, weight)}, [log](const Tensor& gradient) {
      *log += '*';
      return std::vector{gradient, Tensor()};
    });
  }

  Parameter weight{{4, kStateBlockSize}, init::constant(1)};
};

struct NotedNet : Module<NotedNet> {
  NotedNet() {
    for (int unit = 0; unit < 4; ++unit) blocks.emplace_back();
    register_module("blocks", blocks);
  }

  Loss forward(std::string* log) {
    Tensor x = Tensor::zeros(ranks().device(), {1}, DType::F32);
    for (int unit = 0; unit < 4; ++unit) x = blocks[unit](x, log);
    return sum_loss(x);
  }

  ModuleList<NotedBlock> blocks;
};

TEST_CASE("both hops of a unit's gradient overlap with the backward pass") {
  const auto watched = std::make_shared<OnNodes>(kTwoNodes);
  NotedNet model;
  Engine engine({ranks().device(), watched}, model, {.precision = Precision::FP32, .zero_stage = 2});
  engine.backward(model(&watched->log));
  CHECK(watched->log == "*n*nx*nxw*nxwxww");
}

TEST_CASE("the optimizer alone sums within a node first") {
  const Device& device = ranks().device();
  const Shape shape = {30, 50};
  const auto watched = std::make_shared<OnNodes>(kTwoNodes);
  const std::vector<float> gradient(numel_of(shape), static_cast<float>(ranks().rank()));
  const TrainedTensor tensor{"t", normal_tensor(device, shape, 1), Tensor::from_host(device, shape, gradient)};
  AdamW optimizer({device, watched}, {tensor}, {.zero_stage = GENERATE(0, 1)});
  CHECK(optimizer.step().grad_norm == Approx(1.5 * std::sqrt(1500)));
  CHECK(watched->log == "nxw");
  CHECK(is_same_on_all_ranks(tensor.values.to_floats()));
}

TEST_CASE("a checkpoint resumes bit for bit on its layout and opens on another") {
  const SharedTempDir folder(ranks());
  const EngineOptions options{.zero_stage = 3, .learning_rate = 1e-2};
  TinyLm model(ranks().device(), 0);
  Engine engine(on_nodes(kTwoNodes), model, options);
  take_step(engine, model);
  engine.save(folder.path() / "checkpoint");
  const std::vector<float> saved = values_of(engine, model);
  const StepReport next = take_step(engine, model);

  for (const Layout& layout : {kTwoNodes, kOneNode, Layout{0, 1, 1, 1}}) {
    TinyLm resumed_model(ranks().device(), 0);
    Engine resumed(on_nodes(layout), resumed_model, options);
    resumed.load(folder.path() / "checkpoint");
    CHECK(values_of(resumed, resumed_model) == saved);
    const StepReport report = take_step(resumed, resumed_model);
    CHECK(report.loss == next.loss);
    CHECK(report.grad_norm == Approx(next.grad_norm).epsilon(0.02));
    CHECK((values_of(resumed, resumed_model) == values_of(engine, model)) == (layout == kTwoNodes));
  }
}

}  // namespace
}  // namespace fp8train::test
