#include "trainer/run_log.hpp"

#include <fmt/core.h>

#include <utility>

#include "trainer/reports.hpp"

namespace fp8train::job {

void RunLog::open_files(report::ReportOptions options, const KeptLines& kept) {
  options.on_warning = [this](const std::string& message) { observer_.on_warning(message); };
  metrics_.emplace(options.metrics_file, kept, options.on_warning);
  report_.emplace(std::move(options));
}

void RunLog::add_step(const StepRecord& record) {
  const StepReport& report = record.report;
  if (record.logged) add_line(metrics_line(record));
  if (report_) report_->add_step(report);
  if (report.skipped) observer_.on_warning(fmt::format("skipped step {}: {}", report.step, report.skip_reason));
  for (const std::string& warning : report.warnings) observer_.on_warning(warning);
  observer_.on_step(record);
}

void RunLog::add_evaluation(std::int64_t step, const EvaluationResult& result) {
  add_line(metrics_line(step, result));
  observer_.on_evaluation(step, result);
}

void RunLog::flush(report::RunState state, std::string_view cause) {
  if (metrics_) metrics_->sync();
  if (report_) report_->write(state, cause);
}

void RunLog::add_line(const std::string& line) {
  if (metrics_) metrics_->append(line);
  if (report_) report_->add_metrics(line);
}

}  // namespace fp8train::job
