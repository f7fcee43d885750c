// ZeRO on emulated GPUs. Over MPI the host waits for every transfer's bytes, so no wait can be missing there. Only
// the runs over NCCL use graphs.
#include "backend/backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "comm/job.hpp"
#include "comm/nccl_communicator.hpp"
#include "emulator/machine.hpp"
#include "support/catch.hpp"
#include "support/tiny_lm.hpp"

namespace fp8train::test {
namespace {

using emulator::Timing;

struct Result {
  std::vector<double> losses;
  std::vector<float> weights;
  std::int64_t sent_bytes = 0;

  bool operator==(const Result&) const = default;
};

Result train(EngineOptions options, bool over_nccl, Timing timing, const std::vector<int>& nodes = {}) {
  const int rank = find_launch().rank;
  const emulator::Machine machine({.gpus = {{.serial = rank}}, .timing = timing, .seed = 5U + rank});
  const Device gpu = make_cuda_device({.plain_launches = !over_nccl, .host_threads = 1});
  const std::shared_ptr<MpiCommunicator> ranks = join_ranks({.timeout = 120, .node_labels = nodes});
  const Runtime runtime(gpu, over_nccl ? make_nccl_communicator(ranks, gpu) : ranks);
  TinyLm model(gpu);
  options.learning_rate = 1e-2;
  Engine engine(runtime, model, options);
  Result result;
  for (int step = 0; step < 4; ++step) {  // Graphs are made of launches that repeat.
    for (int part = 0; part < (step == 0 ? 2 : 1); ++part) engine.backward(model(TokenRows().add(rank, 4 + rank, 3)));
    const StepReport report = engine.step();
    REQUIRE_FALSE(report.skipped);
    for (const std::string& warning : report.warnings) CHECK_THAT(warning, !mentions("graphs"));
    result.losses.push_back(report.loss);
    result.sent_bytes += report.sent_bytes;
  }
  CHECK((machine.counters().graph_launches > 0) == over_nccl);
  result.weights = values_of(engine, model);
  return result;
}

TEST_CASE("training over NCCL gives the bits of training over MPI") {
  const auto [stage, level, offload] = GENERATE(table<int, OptLevel, bool>({{0, OptLevel::O2, false},
                                                                            {1, OptLevel::O1, false},
                                                                            {2, OptLevel::O4, false},
                                                                            {3, OptLevel::O3, false},
                                                                            {0, OptLevel::O3, true},
                                                                            {2, OptLevel::O2, true},
                                                                            {3, OptLevel::O3, true}}));
  EngineOptions options{.opt_level = level};
  options.zero_stage = stage;
  CAPTURE(stage, offload);
  const Result expected = train(options, false, Timing::Early);
  options.offload_optimizer = options.offload_param = options.activation_offloading = offload;
  CHECK(expected.losses.back() < expected.losses.front());
  CHECK(expected.sent_bytes > 0);
  CHECK((train(options, true, Timing::Late) == expected));
  CHECK((train(options, true, Timing::Random) == expected));
}

TEST_CASE("so does training on two nodes") {
  const EngineOptions options{.zero_stage = GENERATE(0, 3)};
  const std::vector<int> nodes = {0, 1, 0};
  const Result expected = train(options, false, Timing::Early, nodes);
  CHECK(expected.losses.back() < expected.losses.front());
  CHECK((train(options, true, Timing::Late, nodes) == expected));
  CHECK((train(options, true, Timing::Random, nodes) == expected));
}

}  // namespace
}  // namespace fp8train::test
