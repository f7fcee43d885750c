#pragma once

#include <optional>
#include <vector>

#include "trainer/inference.hpp"
#include "trainer/inputs.hpp"

namespace fp8train::job {

/// What a model makes of sample_prompts before training, and after it. The arguments must outlive it.
class SampleAnswers {
 public:
  SampleAnswers(const Config& config, const Runtime& runtime, Observer& observer)
      : config_(config), runtime_(runtime), observer_(observer) {}

  /// Collective, though rank 0 alone generates. It reports the answers, and on a second call both sets.
  void answer(RunningModel& model, Inputs& inputs);

 private:
  Answer answer_prompt(std::size_t index, RunningModel& model, Inputs& inputs) const;

  const Config& config_;
  const Runtime& runtime_;
  Observer& observer_;
  std::optional<ChatTemplate> chat_;  ///< Chosen before training.
  std::vector<Sample> samples_;
};

}  // namespace fp8train::job
