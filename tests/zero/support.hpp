// What the tests of several ranks share. Every rank runs every test.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "comm/communicator.hpp"
#include "engine/probes.hpp"
#include "support/ranks.hpp"

namespace fp8train::test {

inline const std::vector<int> kAllStages = {0, 1, 2, 3};

inline const Runtime& ranks() {
  static const Runtime runtime = cpu_ranks();
  return runtime;
}

/// This rank's device, without the others.
inline Runtime alone() { return Runtime(ranks().device()); }

inline EngineOptions at_stage(int stage, EngineOptions options) {
  options.zero_stage = stage;
  return options;
}

template <class T>
bool is_same_on_all_ranks(const std::vector<T>& values) {
  const auto all = ranks().communicator()->all_gather_values<T>("comparing", values);
  return std::ranges::count(all, values) == std::ssize(all);
}

struct Trained {
  std::vector<float> weights;
  std::vector<double> losses;
  std::vector<double> norms;

  void add(const StepReport& report) {
    losses.push_back(report.loss);
    norms.push_back(report.grad_norm);
  }
  bool operator==(const Trained& other) const = default;
};

}  // namespace fp8train::test
