// How much of offloading's copies hides behind a step's kernels. A projection: nothing in it is measured.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "traffic/report.hpp"

namespace fp8train::traffic {

inline constexpr double kPcieBytesPerSecond = 25e9;  ///< In each direction.
/// Beyond draining every queue. It stands for a cudaFree, and the cudaMalloc that follows later.
inline constexpr double kSecondsPerHostWait = 2e-3;

/// NVIDIA's peaks, for dense matmuls with FP32 sums. No kernel reaches them, and slower kernels would hide more.
inline constexpr Card kRtx4080{"RTX 4080", 16'000'000'000, 717e9, 195e12, 97.5e12, 97.5e12, 24e12};
inline constexpr Card kRtx4090{"RTX 4090", 24'000'000'000, 1008e9, 330e12, 165e12, 165e12, 41e12};

struct Overlap {
  double kernel_seconds = 0;
  double step_seconds = 0;  ///< With the waits for copies.
  std::int64_t loaded_bytes = 0;
  std::int64_t stored_bytes = 0;

  double busy_share() const { return kernel_seconds / step_seconds; }
};

/// Plays the trace on three queues: the kernels', and one for the copies in each direction.
Overlap project_overlap(const Trace& trace, const Card& card);

/// All of Qwen2.5-14B on 32 sequences of 1024 tokens a step, with everything offloaded.
Job offloaded_14b(int micro_batches, const Card& card);

/// A table for that job, in Markdown.
std::string overlap_report();

}  // namespace fp8train::traffic
