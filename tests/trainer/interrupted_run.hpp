// A job that is stopped or killed within the test's own process.
#pragma once

#include <algorithm>
#include <optional>

#include "trainer/support.hpp"
#include "trainer/trainer.hpp"

namespace fp8train::test {

/// Ends a run as a kill would, with nothing more written: it is no std::exception, so the run does not catch it.
struct Killed {};

struct Interruption {
  std::int64_t stop_after = 0;
  std::int64_t kill_after = 0;
  std::string kill_while;
};

struct Run : Recorder {
  Run(const Job& job, const Words& overrides, Interruption interruption = {}) : plan(std::move(interruption)) {
    try {
      ending = trainer::train(job.config(overrides), *this).ending;
    } catch (const Killed&) {
      ending = std::nullopt;
    }
  }

  bool should_stop() override { return steps.back().report.step == plan.stop_after; }
  void on_step(const trainer::StepRecord& record) override {
    Recorder::on_step(record);
    if (record.report.step == plan.kill_after) throw Killed();
  }
  void on_progress(std::string_view activity, std::int64_t, std::int64_t) override {
    if (activity == plan.kill_while) throw Killed();
  }

  std::int64_t first_step() const { return steps.empty() ? 0 : steps.front().report.step; }

  Interruption plan;
  std::optional<trainer::Ending> ending;
};

/// For what a run leaves in the job's folder.
inline void run_job(const Job& job, const Words& overrides, const Interruption& interruption = {}) {
  const Run run(job, overrides, interruption);
}

inline Words checkpoints(const Job& job) {
  Words names;
  for (const auto& entry : std::filesystem::directory_iterator(job.output())) {
    if (const std::string name = entry.path().filename(); name.starts_with("checkpoint-")) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

inline const Words kSixSteps = {"--max_steps", "6", "--save_steps", "2"};
inline const Words kOverwrite = {"--overwrite_output_dir"};

}  // namespace fp8train::test
