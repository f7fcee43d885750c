// What the benchmarks measure and how, but never how fast.
#include <set>

#include "backend/watched_backend.hpp"
#include "diagnostics/bench/harness.hpp"
#include "support/catch.hpp"

namespace fp8train::bench {
namespace {

constexpr Sizes kTiny{.width = 128,
                      .heads = 2,
                      .vocabulary = 11,
                      .tokens = 8,
                      .length = 4,
                      .layers = 1,
                      .step_tokens = 8,
                      .peak_side = 16,
                      .stream_elements = 256};

std::vector<Measurement> measured(const std::string& only) {
  std::vector<Measurement> all;
  run({.runtime = {.device = "cpu", .threads = 1}, .only = {only}, .sizes = kTiny, .seconds = 0},
      [&](const Measurement& measurement) { all.push_back(measurement); });
  return all;
}

TEST_CASE("every operation has a benchmark") {
  std::set<std::size_t> seen;
  const Device device = test::watched_device([&](const op::Operation& operation, Backend& real) {
    if (seen.insert(operation.index()).second) real.run(operation);
  });
  const Harness harness(device, {.seconds = 0}, kTiny, [](const Measurement&) {});
  measure_arithmetic(harness);
  measure_streaming(harness);
  CHECK(seen.size() == std::variant_size_v<op::Operation>);
}

TEST_CASE("the backward matmuls are timed with the sums that training gives them") {
  for (const std::string_view pass : {"forward", "dx", "dw"}) {
    std::set<bool> is_gradient;
    const Device device = test::watched_device([&](const op::Operation& operation, Backend& real) {
      if (const auto* matmul = std::get_if<op::Matmul>(&operation)) is_gradient.insert(matmul->is_gradient);
      real.run(operation);
    });
    const Options options{.only = {"fp8 8 tokens 128 to 128 " + std::string(pass)}, .seconds = 0};
    measure_arithmetic(Harness(device, options, kTiny, [](const Measurement&) {}));
    CHECK(is_gradient == std::set{pass != "forward"});
  }
}

TEST_CASE("a kernel is set against the highest peak of its kind") {
  const std::vector<Measurement> all = measured("layer add");
  double bandwidth = 0;
  for (const Measurement& measurement : all) {
    if (measurement.name.starts_with("ceiling memory")) bandwidth = std::max(bandwidth, measurement.rate);
  }
  CHECK(all.back().name == "layer add");
  CHECK(all.back().peak == bandwidth);
  CHECK(all.back().rate * all.back().seconds == Approx(kTiny.tokens * kTiny.width * 4 * 2 * 3));
}

TEST_CASE("each step has its own peak of memory") {
  const std::vector<Measurement> all = measured("step");
  const Measurement& fp8 = all[all.size() - 2];
  const Measurement& bf16 = all.back();
  CHECK_THAT(fp8.name, mentions("step fp8"));
  CHECK(fp8.rate * fp8.seconds == Approx(kTiny.step_tokens));
  CHECK(0 < fp8.peak_memory_bytes);
  CHECK(fp8.peak_memory_bytes < bf16.peak_memory_bytes);
}

TEST_CASE("a name that no benchmark has is refused") { CHECK_THROWS_WITH(measured("matmull"), mentions("'matmull'")); }

TEST_CASE("short runs are queued many at a time") {
  struct Waiting : test::WatchedBackend {
    Waiting() : WatchedBackend({}) {}
    void synchronize() override { ++waits; }
    std::int64_t waits = 0;
  };
  const auto backend = std::make_shared<Waiting>();
  std::int64_t runs = 0;
  time_runs(Device(backend), 0.1, 1, [&] { ++runs; });
  CHECK(runs > 2 * backend->waits);
}

}  // namespace
}  // namespace fp8train::bench
