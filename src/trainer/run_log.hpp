// What a run records as it goes: metrics.jsonl, summary.json, the reports, and what its Observer is told. In JSON, a
// number that is not finite is null.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "report/run_report.hpp"
#include "trainer/checkpoints.hpp"
#include "trainer/plan.hpp"
#include "trainer/task.hpp"

namespace fp8train::trainer {

struct RunSummary {
  std::string device;
  int world_size = 1;
  RunProgress progress;
  std::int64_t model_step = 0;  ///< Whose weights were saved.
  std::int64_t peak_memory_bytes = 0;
  std::int64_t sent_bytes_per_step = 0;
  ModelSummary model;
  DataInfo data;
  std::optional<EvaluationResult> evaluation;
};

/// Whether a file that starts with this text is a metrics.jsonl, even an empty or truncated one.
bool is_metrics_log(std::string_view start);

std::string summary_json(const RunConfig& config, const RunSummary& summary);
/// How far the run of a summary_json() got. Nothing for any other text.
std::optional<RunProgress> read_summary(std::string_view text);

/// One line, for `eval --json`.
std::string to_json(const EvaluationResult& result);

/// The last steps whose lines a resumed run keeps.
struct KeptLines {
  std::int64_t steps = 0;
  std::int64_t evaluations = 0;
};

/// metrics.jsonl. Each line is written at once. What the disk does not take waits in memory until it does.
class MetricsLog {
 public:
  /// Drops truncated lines, and those that are not to be kept. Throws Error if the file cannot be opened. Later
  /// failures go to `on_warning`, once until writing works again.
  MetricsLog(std::filesystem::path path, const KeptLines& kept, std::function<void(const std::string&)> on_warning);
  ~MetricsLog();
  MetricsLog(const MetricsLog&) = delete;
  MetricsLog& operator=(const MetricsLog&) = delete;

  /// The last step among the kept lines that has an evaluation, or 0.
  std::int64_t last_evaluated() const { return last_evaluated_; }

  /// That of step 0, if the file has it.
  std::optional<double> initial_loss() const { return initial_loss_; }

  void append(const std::string& line);
  /// Waits for the disk.
  void sync();

 private:
  void drop_later_lines(const KeptLines& kept);
  void note_initial_loss(std::string_view line);
  bool write_backlog();
  void note_outcome(bool succeeded);

  std::filesystem::path path_;
  std::function<void(const std::string&)> on_warning_;
  std::int64_t last_evaluated_ = 0;
  std::optional<double> initial_loss_;
  int descriptor_ = -1;
  std::string backlog_;
  bool is_failing_ = false;
};

/// Every rank has one. A file that cannot be written costs a warning, and never the run.
class RunLog {
 public:
  explicit RunLog(Observer& observer) : observer_(observer) {}

  /// On the rank that writes the files. They keep what `kept` says of an earlier process's lines.
  void open_files(report::ReportOptions options, const KeptLines& kept);
  /// The last step whose evaluation is in the files, or 0.
  std::int64_t last_evaluated() const { return metrics_ ? metrics_->last_evaluated() : 0; }
  /// The validation loss of step 0, if the files have it.
  std::optional<double> initial_loss() const { return metrics_ ? metrics_->initial_loss() : std::nullopt; }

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

/// What report.html says of a run: its main settings, and every other that is in effect and not at its default.
report::RunDescription describe_run(RunConfig resolved, const RunPlan& plan, const Runtime& runtime,
                                    const ModelSummary& model);

}  // namespace fp8train::trainer
