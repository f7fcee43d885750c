#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>
#include <vector>

#include "core/printable.hpp"
#include "fp8train/train.hpp"
#include "trainer/observer.hpp"

namespace fp8train {

/// Passes a job's progress to a user's callbacks, and keeps its warnings.
class CallbackObserver final : public trainer::Observer {
 public:
  CallbackObserver(Callbacks callbacks, int rank) : callbacks_(std::move(callbacks)), is_first_rank_(rank == 0) {}

  void on_info(const std::string& message) override { call(callbacks_.on_info, printable(message)); }
  void on_step(const trainer::StepRecord& record) override { call(callbacks_.on_step, record.report); }
  bool should_stop() override { return callbacks_.should_stop && callbacks_.should_stop(); }

  void on_warning(const std::string& message) override {
    if (is_first_rank_) call(callbacks_.on_warning, warnings_.emplace_back(printable(message)));
  }

  void on_evaluation(std::int64_t step, const trainer::EvaluationResult& result) override {
    call(callbacks_.on_evaluation, {.step = step, .loss = result.loss, .accuracy = result.accuracy()});
  }

  void on_samples(std::span<const trainer::Sample> samples) override {
    for (const trainer::Sample& sample : samples) {
      on_info(fmt::format("{} training, '{}' is answered '{}'", sample.after ? "after" : "before", sample.prompt,
                          sample.after.value_or(sample.before).text));
    }
  }

  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  template <class T>
  void call(const std::function<void(const T&)>& callback, const T& value) const {
    if (is_first_rank_ && callback) callback(value);
  }

  Callbacks callbacks_;
  bool is_first_rank_;
  std::vector<std::string> warnings_;
};

}  // namespace fp8train
