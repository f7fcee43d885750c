// Checkpoints on several ranks. Every rank runs each case.
#include <cerrno>

#include "comm/communicator.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "engine/checkpoint/runs.hpp"
#include "engine/checkpoint/system_calls.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

void on_rank_0(const Runtime& runtime, const std::function<void()>& work) {
  runtime.communicator()->all_gather("waiting to change files", "");
  runtime.communicator()->together("changing files", [&] {
    if (runtime.rank() == 0) work();
  });
}

TEST_CASE("7 steps and 13 give the bits of 20 though another stage and a lone process had the checkpoint") {
  // With accumulation, stages 0 and 1 are bitwise identical, and so are 2 and 3.
  using enum OptLevel;
  const auto [level, stage] =
      GENERATE(std::pair(O0, 3), std::pair(O1, 2), std::pair(O2, 0), std::pair(O3, 1), std::pair(O4, 3));
  CAPTURE(level, stage);
  const Runtime runtime = cpu_ranks();
  const SharedTempDir dir(runtime);
  Run uninterrupted(runtime, stateful_options(level, stage));
  uninterrupted.train_to(Run::kOverflowStep - 1);
  REQUIRE(uninterrupted.step().skipped);
  uninterrupted.engine.save(dir.path() / "ranks");
  on_rank_0(runtime, [&, level = level] {
    Run alone(stateful_options(level));
    alone.engine.load(dir.path() / "ranks");
    alone.engine.save(dir.path() / "alone");
  });
  uninterrupted.train_to(20);
  const std::string end = uninterrupted.fingerprint(dir.path() / "end");

  EngineOptions other = stateful_options(level, stage ^ 1);
  other.offload_optimizer = true;
  Run resumed(runtime, other);
  resumed.engine.load(dir.path() / "ranks");
  resumed.train_to(20);
  CHECK(resumed.weights() == uninterrupted.weights());

  uninterrupted.engine.load(dir.path() / "alone");
  uninterrupted.train_to(20);
  CHECK(uninterrupted.fingerprint(dir.path() / "end") == end);
}

TEST_CASE("any range of the master weights can be read across the ranks' files") {
  const Runtime runtime = cpu_ranks();
  const SharedTempDir dir(runtime);
  Run run(runtime, stateful_options(GENERATE(OptLevel::O0, OptLevel::O2), 3));
  run.train_to(2);
  run.engine.save(dir.path());
  const MasterWeights saved(dir.path());
  for (const auto& [name, parameter] : run.model.parameters()) {
    const std::vector<float> expected = values_of(run.engine, parameter);
    for (const std::int64_t margin : {std::int64_t{0}, parameter.numel() / 5, parameter.numel() / 2}) {
      std::vector<float> values(parameter.numel() - 2 * margin);
      saved.read(name, margin, values);
      CHECK(values == std::vector(expected.begin() + margin, expected.end() - margin));
    }
  }
  std::vector<float> two(2);
  CHECK_THROWS_AS(saved.read("norm.bias", TinyLm::kWidth - 1, two), UsageError);
  CHECK_THROWS_WITH(saved.read("absent", 0, two), mentions("has no 'absent'"));
}

TEST_CASE("damage that one rank finds is damage on all and changes none") {
  const Runtime runtime = cpu_ranks();
  const SharedTempDir dir(runtime);
  const fs::path folder = dir.path() / "checkpoint";
  Run run(runtime, stateful_options(OptLevel::O2, 3));
  run.train_to(1);
  run.engine.save(folder, {{"place.txt", "row 12"}});
  run.train_to(2);
  const std::string before = run.fingerprint(dir.path() / "state");

  for (const std::string& name : names_in(folder)) {
    const auto flip = [&] { flip_byte(folder / name, static_cast<std::int64_t>(fs::file_size(folder / name)) - 1); };
    on_rank_0(runtime, flip);
    CHECK_THROWS_WITH(run.engine.load(folder), mentions(name + ": the checkpoint is damaged"));
    on_rank_0(runtime, flip);
    on_rank_0(runtime, [&] { fs::rename(folder / name, dir.path() / name); });
    CHECK_THROWS_AS(run.engine.load(folder), DamagedCheckpointError);
    on_rank_0(runtime, [&] { fs::rename(dir.path() / name, folder / name); });
  }
  const auto on_rank_1 = [&](const std::string& name) { return runtime.rank() == 1 ? dir.path() / name : folder; };
  CHECK_THROWS_WITH(run.engine.load(on_rank_1("state")), mentions("the ranks see different checkpoints"));
  CHECK_THROWS_WITH(run.engine.load(on_rank_1("absent")), mentions("rank 1: "));
  CHECK(run.fingerprint(dir.path() / "state") == before);
}

TEST_CASE("a disk that fills on one rank is reported by all and leaves the last checkpoint intact") {
  struct Fault {
    int rank;
    SystemCall::Kind call;
    std::string file;
  };
  const Runtime runtime = cpu_ranks();
  const SharedTempDir dir(runtime);
  Run run(runtime, stateful_options(OptLevel::O2, 2));
  run.train_to(1);
  run.engine.save(dir.path() / "last", {{"rank", std::to_string(runtime.rank())}});
  const std::vector<float> weights = run.weights();
  run.train_to(2);

  for (const Fault& fault : {Fault{1, SystemCall::Write, "state"}, Fault{2, SystemCall::Sync, "state"},
                             Fault{0, SystemCall::Write, "manifest"}}) {
    const Interposer interposer([&](const SystemCall& call) {
      const bool hits = call.kind == fault.call && call.path.filename().string().find(fault.file) != std::string::npos;
      return hits && runtime.rank() == fault.rank ? ENOSPC : 0;
    });
    CHECK_THROWS_WITH(run.engine.save(dir.path() / "last"),
                      mentions("rank " + std::to_string(fault.rank) + ": ") && mentions("No space left on device"));
  }
  CHECK(run.engine.load(dir.path() / "last") == Attachments{{"rank", "0"}});
  CHECK(run.weights() == weights);
  CHECK(names_in(dir.path()) == Names{"last"});
}

}  // namespace
}  // namespace fp8train::test
