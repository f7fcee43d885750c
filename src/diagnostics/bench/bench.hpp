// Measures a device: its peaks, each kernel against the peak that bounds it, and complete training steps.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "fp8train/runtime.hpp"

namespace fp8train::bench {

/// The shapes are those of a GPT-2.
struct Sizes {
  std::int64_t width = 768;  ///< A multiple of 128.
  int heads = 12;
  std::int64_t vocabulary = 50257;
  std::int64_t tokens = 1024;  ///< For kernels. A multiple of `length`.
  std::int64_t length = 256;   ///< Of a sequence.
  int layers = 4;
  std::int64_t step_tokens = 512;                        ///< A multiple of `length`.
  std::int64_t peak_side = 1024;                         ///< Of the square matmuls that find the matrix peaks.
  std::int64_t stream_elements = std::int64_t{1} << 26;  ///< Of the FP32 vectors that find the bandwidth.
};

struct Options {
  RuntimeOptions runtime;
  std::vector<std::string> only;  ///< Measures the peaks, and what has one of these in its name; all if empty.
  std::optional<Sizes> sizes;     ///< By default, large enough to fill the device and small enough to fit it.
  double seconds = 0.25;          ///< The least time for each measurement.
};

enum class Unit : std::uint8_t { Bytes, Flops, Tokens };

struct Measurement {
  std::string name;
  Unit unit = Unit::Bytes;
  double seconds = 0;                  ///< The median for one run.
  double rate = 0;                     ///< Units a second, at that median.
  double best_rate = 0;                ///< In the fastest sample.
  std::optional<double> peak;          ///< For a kernel: the rate that bounds it.
  std::int64_t peak_memory_bytes = 0;  ///< For a step.
};

using Report = std::function<void(const Measurement& measurement)>;

/// Opens the device as training would, so with any plain kernel that replaces a fast one.
void run(const Options& options, const Report& report);

}  // namespace fp8train::bench
