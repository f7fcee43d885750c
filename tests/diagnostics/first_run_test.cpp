// The decisions of a GPU's first run, with the CPU as a mock GPU.
#include "diagnostics/selftest/first_run.hpp"

#include <set>

#include "backend/watched_backend.hpp"
#include "diagnostics/selftest/suites.hpp"
#include "fp8train/error.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::selftest {
namespace {

enum class Fault { Add, Instruction, FastAttention, PlainAttention, FastMatmuls, PlainMatmuls, Graphs, Crash };
using Faults = std::set<Fault>;

/// An operation with a fault does nothing. With Fault::Crash it throws, as does every wait from then on.
class FaultyBackend final : public test::WatchedBackend {
 public:
  FaultyBackend(Faults faults, const CudaOptions& kernels)
      : WatchedBackend([this](const op::Operation& operation, Backend& real) {
          if (!is_faulty(operation)) return real.run(operation);
          crashed_ = faults_.contains(Fault::Crash);
          synchronize();
        }),
        faults_(std::move(faults)),
        kernels_(kernels) {}

  void synchronize() override {
    if (crashed_) throw Error("illegal address");
  }

  void begin_capture_region() noexcept override { in_region_ = true; }
  void end_capture_region() noexcept override { in_region_ = false; }

  std::vector<Probe> instruction_probes() override {
    return {{"mma", [this] { return faults_.contains(Fault::Instruction) ? "wrong layout" : ""; }}};
  }

 private:
  bool is_faulty(const op::Operation& operation) const {
    if (in_region_ && faults_.contains(Fault::Graphs)) return true;
    if (std::holds_alternative<op::Attention>(operation))
      return faults_.contains(kernels_.plain_attention ? Fault::PlainAttention : Fault::FastAttention);
    if (const auto* matmul = std::get_if<op::Matmul>(&operation); matmul != nullptr && matmul->a.dtype() == DType::F16)
      return faults_.contains(kernels_.slow_matmuls.contains(MatmulFamily::F16) ? Fault::PlainMatmuls
                                                                                : Fault::FastMatmuls);
    return std::holds_alternative<op::Add>(operation) && faults_.contains(Fault::Add);
  }

  Faults faults_;
  CudaOptions kernels_;
  bool crashed_ = false;
  bool in_region_ = false;
};

/// One card and its cache folder, over several runs.
struct Card {
  KernelChoice run(const Faults& faults = {}) {
    suites_run = 0;
    ResultCache read = results();
    return choose_kernels(
        [&](const CudaOptions& kernels) {
          ++suites_run;
          return Device(std::make_shared<FaultyBackend>(faults, kernels));
        },
        read);
  }

  ResultCache results() const { return {folder.path() / "cache", "a card"}; }

  /// Spares a test the suites that it is not about.
  void trust(std::initializer_list<Suite> suites) const {
    for (const Suite& suite : suites) results().record(suite.name, "");
  }

  void trust_matmuls() const {
    for (const Suite& suite : kFastMatmuls) trust({suite});
  }

  test::TempDir folder;
  int suites_run = 0;
};

TEST_CASE("a sound card keeps its fast kernels and is checked once") {
  Card card;
  for (const int suites : {10, 0}) {
    const KernelChoice choice = card.run();
    CHECK(card.suites_run == suites);
    CHECK_FALSE(choice.kernels.plain_attention);
    CHECK(choice.kernels.slow_matmuls == MatmulFamilies());
    CHECK_FALSE(choice.kernels.plain_launches);
    CHECK(choice.warnings.empty());
  }
}

TEST_CASE("a fast kernel that fails gives way with a warning on every run") {
  const auto [fault, named] = GENERATE(std::pair(Fault::Instruction, "'mma' (wrong layout)"),
                                       std::pair(Fault::FastAttention, "such as 'attention "),
                                       std::pair(Fault::FastMatmuls, "such as 'matmul "));
  const bool of_matmuls = fault == Fault::FastMatmuls;
  Card card;
  card.trust({kStreaming});
  of_matmuls ? card.trust({kFastAttention}) : card.trust_matmuls();
  for (const bool first : {true, false}) {
    const KernelChoice choice = card.run({fault});
    CHECK((card.suites_run > 0) == first);
    CHECK(choice.kernels.slow_matmuls == (of_matmuls ? MatmulFamilies().with(MatmulFamily::F16) : MatmulFamilies()));
    CHECK(choice.kernels.plain_attention == !of_matmuls);
    REQUIRE(choice.warnings.size() == 1);
    CHECK_THAT(choice.warnings[0], mentions(named) && mentions(card.results().file().string()));
  }
}

TEST_CASE("graphs that give other bits give way to plain launches") {
  Card card;
  card.trust({kStreaming, kFastAttention});
  card.trust_matmuls();
  const KernelChoice choice = card.run({Fault::Graphs});
  CHECK(choice.kernels.plain_launches);
  REQUIRE(choice.warnings.size() == 1);
  CHECK_THAT(choice.warnings[0], mentions("using no CUDA graphs") && mentions("from a graph"));
}

TEST_CASE("a run is refused if an operation has no kernel that passes") {
  Card card;
  card.trust_matmuls();
  for (int run = 0; run < 2; ++run) {
    CHECK_THROWS_WITH(card.run({Fault::Add}), mentions("refused") && mentions("such as 'add "));
    CHECK(card.suites_run == 1);
  }
  card.trust({kStreaming});
  CHECK_THROWS_WITH(card.run({Fault::FastAttention, Fault::PlainAttention}),
                    mentions("refused") && mentions("'fast attention'") && mentions("'plain attention'"));
}

TEST_CASE("a fast kernel that crashes gives way in the next run") {
  Card card;
  card.trust({kStreaming});
  card.trust_matmuls();
  const Faults faults{Fault::FastAttention, Fault::Crash};
  CHECK_THROWS_WITH(card.run(faults), mentions("illegal address") && mentions("run again"));
  CHECK(card.run(faults).kernels.plain_attention);
}

TEST_CASE("results are kept for their own key alone") {
  const test::TempDir folder;
  ResultCache(folder.path(), "build 1").record("suite", "two\nlines");
  CHECK(ResultCache(folder.path(), "build 1").find("suite") == "two lines");
  CHECK_FALSE(ResultCache(folder.path(), "build 1").find("other suite"));
  const ResultCache other(folder.path(), "build 2");
  CHECK_FALSE(other.find("suite"));
  std::filesystem::copy_file(ResultCache(folder.path(), "build 1").file(), other.file());
  CHECK_FALSE(ResultCache(folder.path(), "build 2").find("suite"));
}

TEST_CASE("a damaged file of results counts for nothing and is replaced") {
  const Card card;
  card.results().record("suite", "a case");
  const std::string intact = read_file(card.results().file());
  for (std::size_t length = 0; length < intact.size(); ++length) {
    card.folder.write(card.results().file(), intact.substr(0, length));
    CHECK_FALSE(card.results().find("suite"));
  }
  card.folder.write(card.results().file(), "a card\nsuite\tfa?led: a case\n");
  CHECK_FALSE(card.results().find("suite"));
  card.results().record("suite", "");
  CHECK(card.results().find("suite") == "");
}

TEST_CASE("without a usable cache folder results last for one run") {
  const test::TempDir folder;
  for (const std::filesystem::path& unusable : {folder.write("file", "") / "cache", std::filesystem::path()}) {
    ResultCache results(unusable, "a card");
    results.record("suite", "");
    CHECK(results.find("suite") == "");
    CHECK_FALSE(ResultCache(unusable, "a card").find("suite"));
  }
}

}  // namespace
}  // namespace fp8train::selftest
