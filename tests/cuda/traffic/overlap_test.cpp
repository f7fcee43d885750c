#include "traffic/overlap.hpp"

#include "support/catch.hpp"

namespace fp8train::traffic {
namespace {

TEST_CASE("a copy costs the time by which it outlasts the kernels before its wait") {
  using enum CopyEvent::Kind;
  const Entry second{.cost = {.bytes = static_cast<std::int64_t>(kRtx4090.bytes_per_second)}};
  const auto for_seconds = static_cast<std::int64_t>(kPcieBytesPerSecond);
  // Two loads share a queue and end after 3 seconds. The store runs beside them.
  const Trace trace{.entries = {second, second},
                    .copy_events = {{0, Load, 0, for_seconds},
                                    {0, Load, 1, 2 * for_seconds},
                                    {0, Store, 2, 2 * for_seconds},
                                    {1, Wait, 1},
                                    {2, Wait, 2}}};
  const Overlap overlap = project_overlap(trace, kRtx4090);
  CHECK(overlap.kernel_seconds == Approx(2));
  CHECK(overlap.step_seconds == Approx(4));
}

TEST_CASE("the copies of an offloaded 14B step hide behind its kernels") {
  const Card card = GENERATE(kRtx4080, kRtx4090);
  const Overlap overlap = project_overlap(trace_step(offloaded_14b(1, card)), card);
  CHECK(static_cast<double>(overlap.loaded_bytes) / kPcieBytesPerSecond > 0.15 * overlap.step_seconds);
  CHECK(overlap.busy_share() > 0.9);
}

TEST_CASE("the pool's gaps fit in what a plan leaves free") {
  Job job = offloaded_14b(GENERATE(1, 4), kRtx4080);
  job.layers = 4;
  job.memory_bytes = trace_step(job).peak_memory_bytes * 10 / 9;
  CHECK_NOTHROW(trace_step(job));
}

}  // namespace
}  // namespace fp8train::traffic
