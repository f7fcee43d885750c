// One table of cases that checks every operation of any backend against an FP64 reference. The reference follows the
// contracts in kernels/operations.hpp and shares no arithmetic with the kernels.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "fp8train/device.hpp"

namespace fp8train {
struct MatrixAccuracy;
}

namespace fp8train::check {

class Fixture;

struct Case {
  std::string name;  ///< Such as "add bf16 [10, 17] normal". It also seeds the inputs.
  std::function<void(Fixture&)> body;
};

/// The first wrong element of an output.
struct Mismatch {
  std::string output;
  std::int64_t index = 0;
  double got = 0;
  double expected = 0;
  double tolerance = 0;    ///< Before rounding to the output's dtype.
  std::int64_t count = 1;  ///< How many of the output's elements are wrong.
};

struct Result {
  std::vector<Mismatch> mismatches;
  std::uint64_t digest = 0;  ///< Of every output's bytes.

  bool passed() const { return mismatches.empty(); }
};

std::vector<Case> all_cases();

/// Allows matmuls the accuracy that the device's backend states, or else the given one.
Result run(const Case& test_case, const Device& device);
Result run(const Case& test_case, const Device& device, const MatrixAccuracy& accuracy);

/// One line for each mismatch.
std::string describe(const Result& result);

}  // namespace fp8train::check
