// Timing, and the inputs that the benchmarks share.
#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <string>

#include "backend/backend.hpp"
#include "diagnostics/bench/bench.hpp"

namespace fp8train::bench {

/// What limits a kernel: the memory's bandwidth, or the arithmetic on one kind of operand.
enum class Bound : std::uint8_t { Memory, Fp32, Bf16, Fp8 };

/// What one run does.
struct Work {
  Bound bound = Bound::Memory;
  double amount = 0;  ///< Bytes for Bound::Memory, and otherwise FLOPs.
};

/// Each byte of the tensors, once.
Work traffic(std::initializer_list<Tensor> tensors);

bool is_wanted(const Options& options, const std::string& name);

/// Warms up, and then times `run` for at least five samples and `least_seconds`. A sample queues many short runs and
/// waits once, so that it shows the device's speed and not the delay of a launch or a wait.
Measurement time_runs(const Device& device, double least_seconds, double amount, const std::function<void()>& run);

class Harness {
 public:
  Harness(Device device, Options options, const Sizes& sizes, Report report);

  const Device& device() const { return device_; }
  const Sizes& sizes() const { return sizes_; }
  bool wants(const std::string& name) const { return is_wanted(options_, name); }

  /// Normally distributed values. Any scales are 1.
  Tensor random(Shape shape, DType dtype, Scaling scaling = Scaling::None) const;

  /// Measures `run`, and raises the peak of its bound to its rate. Narrower operands can be widened, so their
  /// peaks rise too.
  void measure_peak(const std::string& name, Work work, const std::function<void()>& run);

  /// Measures the operation against its peak, if it is wanted.
  void measure(const std::string& name, Work work, const op::Operation& operation) const;

 private:
  Measurement timed(const std::string& name, Work work, const std::function<void()>& run) const;

  Device device_;
  Options options_;
  Sizes sizes_;
  Report report_;
  std::array<double, static_cast<std::size_t>(Bound::Fp8) + 1> peaks_{};
};

/// The device's limits: streaming from memory, and arithmetic. `threads` is as in RuntimeOptions.
void measure_peaks(Harness& harness, int threads);
/// Matmul, attention, the delta rule and convolution.
void measure_arithmetic(const Harness& harness);
/// Casts, layers, the loss and the optimizer.
void measure_streaming(const Harness& harness);

}  // namespace fp8train::bench
