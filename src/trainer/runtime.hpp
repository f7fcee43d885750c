#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include "comm/communicator.hpp"
#include "config/config.hpp"
#include "fp8train/runtime.hpp"
#include "trainer/observer.hpp"

namespace fp8train::trainer {

/// Says why `device: auto` leads to the CPU, if it does so in a build with CUDA.
void explain_auto_device(const RuntimeOptions& options, Observer& observer);

/// Collective: a Runtime, with that explanation and its warnings passed to the observer.
Runtime open_runtime(const RuntimeOptions& options, Observer& observer);

/// The config, completed for this runtime's ranks and device.
RunConfig fitted_to(const Runtime& runtime, const RunConfig& config);

// Small agreements among the ranks.

/// Collective: rank 0 does the work while the others wait. If it throws, all do.
inline void on_first_rank(const Runtime& runtime, std::string_view purpose, const std::function<void()>& work) {
  runtime.communicator()->together(purpose, [&] {
    if (runtime.rank() == 0) work();
  });
}

/// Collective: rank 0's value.
template <class T>
T of_first_rank(const Runtime& runtime, std::string_view purpose, const T& value) {
  return runtime.communicator()->all_gather_value(purpose, value).front();
}

inline std::string of_first_rank(const Runtime& runtime, std::string_view purpose, const std::string& text) {
  return runtime.communicator()->all_gather(purpose, text).front();
}

/// Collective: whether any rank's value is true.
inline bool on_any_rank(const Runtime& runtime, std::string_view purpose, bool value) {
  return std::ranges::max(runtime.communicator()->all_gather_value<int>(purpose, value ? 1 : 0)) != 0;
}

}  // namespace fp8train::trainer
