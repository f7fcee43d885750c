#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "kernels/operations.hpp"
#include "traffic/job.hpp"

namespace fp8train::traffic {

inline constexpr int kCapability = 90;

/// What does an operation's arithmetic, if that can outlast its traffic.
enum class Engaged : std::uint8_t { Nothing, Fp8Matmuls, HalfMatmuls, FlashKernels };

struct Cost {
  Stage stage = kRest;
  std::int64_t bytes = 0;  ///< Of its operands and their scales, each as often as a kernel passes over it.
  Engaged engaged = Engaged::Nothing;
  double flops = 0;
  double instructions = 0;  ///< Of all threads of a streaming kernel.
};

/// Throws std::logic_error for an operation that a Qwen2's step is not known to have.
Cost cost_of(const op::Operation& operation);

/// The bytes of a step in which each necessary tensor is written once, and read once by each pass that needs it. They
/// are the operands and results of the matmuls and of attention, the residual stream and its gradient, and the
/// matrices' state. It comes from the job's shape alone.
std::array<std::int64_t, kStages> least_bytes(const Job& job);

}  // namespace fp8train::traffic
