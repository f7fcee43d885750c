// Results as JSON, in which a number that is not finite is null. docs/cli.md lists the fields.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/config.hpp"
#include "data/load_dataset.hpp"
#include "trainer/observer.hpp"
#include "trainer/progress.hpp"

namespace fp8train::job {

struct DataCounts {
  ExampleCounts training;
  std::optional<ExampleCounts> validation;
  std::optional<double> packing_efficiency;  ///< The share of the packed rows that tokens fill.
};

struct RunSummary {
  std::string device;
  int world_size = 1;
  Progress progress;
  std::int64_t peak_memory_bytes = 0;
  std::int64_t sent_bytes_per_step = 0;
  ModelSummary model;
  DataCounts examples;
  std::optional<EvaluationResult> evaluation;
};

/// The lines of metrics.jsonl.
std::string metrics_line(const StepRecord& record);
std::string metrics_line(std::int64_t step, const EvaluationResult& result);

struct LoggedStep {
  std::int64_t step = 0;
  bool is_evaluation = false;
};

/// Nothing for a line that metrics_line() cannot have given, such as a torn one.
std::optional<LoggedStep> read_metrics_line(std::string_view line);

/// Whether a file that starts with this text is such a log, be it empty or torn.
bool is_metrics_log(std::string_view start);

std::string summary_json(const Config& config, const RunSummary& summary);
/// How far the run of a summary_json() got. Nothing for any other text.
std::optional<Progress> read_summary(std::string_view text);

/// One line each, for `eval --json` and `preview --json`.
std::string to_json(const EvaluationResult& result);
std::string to_json(const Example& example);

}  // namespace fp8train::job
