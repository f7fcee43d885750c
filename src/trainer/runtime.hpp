// Opening a run's Runtime, and the small collectives on the host with which its ranks stay in step.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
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

/// Collective: rank 0 does the work while the others wait. If it throws, all do.
inline void on_first_rank(const Runtime& runtime, std::string_view purpose, const std::function<void()>& work) {
  runtime.communicator()->together(purpose, [&] {
    if (runtime.rank() == 0) work();
  });
}

/// Collective: rank 0's value.
template <class T>
T broadcast(const Runtime& runtime, std::string_view purpose, const T& value) {
  return runtime.communicator()->all_gather_value(purpose, value).front();
}

inline std::string broadcast(const Runtime& runtime, std::string_view purpose, const std::string& text) {
  return runtime.communicator()->all_gather(purpose, text).front();
}

/// Collective: whether any rank's value is true.
inline bool on_any_rank(const Runtime& runtime, std::string_view purpose, bool value) {
  return std::ranges::max(runtime.communicator()->all_gather_value<int>(purpose, value ? 1 : 0)) != 0;
}

/// Collective: the first rank whose text is not rank 0's, if any.
std::optional<int> first_differing_rank(const Runtime& runtime, std::string_view purpose, std::string_view text);

/// Collective. Each node may have its own copy of a file, and ranks that differed would train on some examples twice.
void require_equal_data(const Runtime& runtime, std::string_view fingerprint, std::int64_t validation_rows);

}  // namespace fp8train::trainer
