// Pins the traffic of two layers of Qwen2.5-1.5B. Lower a figure when the step gets leaner.
#include <algorithm>

#include "support/catch.hpp"
#include "traffic/costs.hpp"
#include "traffic/report.hpp"

namespace fp8train::traffic {
namespace {

Job short_job(const Fp8Options& fp8) { return {.layers = 2, .sequences = 4, .micro_batches = 3, .fp8 = fp8}; }

std::int64_t launches_of(const Trace& trace, const std::string& kernel) {
  std::int64_t count = 0;
  for (const Entry& entry : trace.entries) count += std::ranges::count(entry.launches, "kernel " + kernel);
  return count;
}

/// `excess` is what each stage moves beyond the minimum, in megabytes.
void check_excess(const Job& job, const Trace& trace, const std::array<double, kStages>& excess) {
  const auto least = least_bytes(job);
  for (int stage = 0; stage < kStages; ++stage) {
    INFO(kStageNames.at(stage));
    const auto beyond = static_cast<double>(trace.moved_bytes(static_cast<Stage>(stage)) - least.at(stage));
    CHECK(beyond / 1e6 == Approx(excess.at(stage)).margin(2));
  }
}

TEST_CASE("a step under the defaults has its known launches and bytes") {
  const Job job = short_job({});
  const Trace trace = trace_step(job);
  CHECK(trace.host_waits == 1);
  CHECK(trace.launches() == 476);
  CHECK(launches_of(trace, "transpose_bytes") == 4 * job.layers);
  CHECK(launches_of(trace, "find_amax") == 0);
  CHECK(launches_of(trace, "copy_chunks") == 0);
  check_excess(job, trace, {10691, 364, 2970, 171, 5047, 5609, 840, 808});
}

TEST_CASE("a step with delayed scales and FP32 gradients has its known launches and bytes") {
  const Job job = short_job({.recipe = Recipe::Delayed, .grad_dtype = GradientStorage::FP32});
  const Trace trace = trace_step(job);
  CHECK(trace.host_waits == 1);
  CHECK(trace.launches() == 414);
  CHECK(launches_of(trace, "quantize_swiglu") == job.layers * job.micro_batches);
  CHECK(launches_of(trace, "quantize_swiglu_backward") == job.layers * job.micro_batches);
  CHECK(launches_of(trace, "store_state") == 0);
  check_excess(job, trace, {8402, 364, 327, 171, 5047, 0, 820, 808});
}

TEST_CASE("the copies for a matmul count as traffic") {
  const Job job{.layers = 1, .vocabulary = 50257, .sequences = 1, .micro_batches = 1};
  Job aligned = job;
  aligned.vocabulary = 50264;
  // The logits pass through one copy in FP32, and their gradient through two in BF16. The input's gradient is summed
  // in FP32, since its depth is split.
  const auto copied = static_cast<double>(job.targets() * 2 * (job.vocabulary * (4 + 2 + 2) + job.width * 4));
  const std::int64_t extra = trace_step(job).moved_bytes(kMatmuls) - trace_step(aligned).moved_bytes(kMatmuls);
  CHECK(static_cast<double>(extra) == Approx(copied).epsilon(0.01));
}

TEST_CASE("the projection takes the slower of a kernel's arithmetic and its traffic") {
  const Entry streaming{.cost = {.bytes = 1'000'000'000}};
  Entry matmul = streaming;
  matmul.cost.engaged = Engaged::Fp8Matmuls;
  matmul.cost.flops = 1e9;
  CHECK(projected_seconds(matmul) == projected_seconds(streaming));
  matmul.cost.flops = 1e13;
  CHECK(projected_seconds(matmul) > 10 * projected_seconds(streaming));

  Entry busy = streaming;
  busy.cost.instructions = 1e9;
  CHECK(projected_seconds(busy) == projected_seconds(streaming));
  busy.cost.instructions = 1e11;
  CHECK(projected_seconds(busy) > 10 * projected_seconds(streaming));
}

}  // namespace
}  // namespace fp8train::traffic
