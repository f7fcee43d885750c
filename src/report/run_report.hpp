// What a run leaves for people to look at: TensorBoard's events, report.html and warnings about FP8.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "report/event_file.hpp"
#include "report/fp8_watch.hpp"
#include "report/history.hpp"
#include "report/page.hpp"

namespace fp8train::report {

struct ReportOptions {
  std::filesystem::path folder;
  /// The lines of metrics that earlier processes of the run have left, if there is such a file.
  std::filesystem::path metrics_file;
  std::int64_t step = 0;          ///< That the run goes on from.
  bool continues_folder = false;  ///< Whether the reports in `folder` are this run's. Otherwise they are replaced.
  RunDescription run;
  std::vector<std::string> fp8_layers;
  Fp8Options fp8;
  std::function<void(const std::string&)> on_warning;
};

/// A file that cannot be read or written costs a warning, and never the run.
class RunReport {
 public:
  explicit RunReport(ReportOptions options);

  /// Takes each new line of metrics.jsonl.
  void add_metrics(std::string_view line);
  /// Takes every step, logged or not.
  void add_step(const StepReport& step);

  /// Replaces report.html and fp8_layers.json. `cause` says why a run failed.
  void write(RunState state, std::string_view cause = {});

 private:
  void read_earlier_steps();
  void emit(std::int64_t step, const std::vector<Scalar>& scalars);
  void warn_of_fp8(const std::optional<std::string>& warning);
  /// Returns whether `work` succeeded. If not, warns of the cause and its consequence, once for each consequence.
  bool attempt(std::string_view consequence, const std::function<void()>& work);

  ReportOptions options_;
  std::int64_t step_;
  Traces traces_;
  LayerHistory layers_;
  Fp8Watch watch_;
  std::optional<EventFile> events_;
  std::vector<std::string> notices_;
  std::vector<std::string> warned_consequences_;
};

}  // namespace fp8train::report
