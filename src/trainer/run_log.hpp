// What a run records of itself as it goes: metrics.jsonl, the reports, and what its Observer is told.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "report/run_report.hpp"
#include "trainer/metrics_log.hpp"
#include "trainer/observer.hpp"

namespace fp8train::job {

/// Every rank has one. A file that cannot be written costs a warning, and never the run.
class RunLog {
 public:
  explicit RunLog(Observer& observer) : observer_(observer) {}

  /// On the rank that writes the files. They keep what `kept` says of an earlier process's lines.
  void open_files(report::ReportOptions options, const KeptLines& kept);
  /// The last step whose evaluation is in the files, or 0.
  std::int64_t last_evaluated() const { return metrics_ ? metrics_->last_evaluated() : 0; }

  void add_step(const StepRecord& record);
  void add_evaluation(std::int64_t step, const EvaluationResult& result);

  /// Brings the files up to date and waits for the disk, so that a power cut leaves no checkpoint ahead of them.
  /// `cause` says why a run failed.
  void flush(report::RunState state, std::string_view cause = {});

 private:
  void add_line(const std::string& line);

  Observer& observer_;
  std::optional<MetricsLog> metrics_;
  std::optional<report::RunReport> report_;
};

}  // namespace fp8train::job
