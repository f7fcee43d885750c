// Shows a job's progress: logs on standard error and results on standard output.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "trainer/observer.hpp"

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace fp8train::cli {

/// A terminal gets one live line below the log. Anything else gets plain lines. Ranks other than 0 show only errors.
class Console final : public trainer::Observer {
 public:
  Console();
  ~Console() override;
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  void on_info(const std::string& message) override;
  void on_warning(const std::string& message) override;
  void on_error(const std::string& message);
  void on_download(const DownloadProgress& progress) override;
  void on_start() override;
  bool should_stop() override;
  void on_step(const trainer::StepRecord& record) override;
  void on_progress(std::string_view activity, std::int64_t done, std::int64_t total) override;
  void on_evaluation(std::int64_t step, const trainer::EvaluationResult& result) override;
  void on_samples(std::span<const trainer::Sample> samples) override;

  /// The progress of work whose total is not known.
  void on_count(const std::string& line);

  /// Call it before writing to standard output, which may be the same terminal.
  void clear_live_line();

 private:
  using Clock = std::chrono::steady_clock;

  void show_live_line(const std::string& line);
  /// Whether `interval` has passed since this last returned true.
  bool is_due(Clock::duration interval);

  bool is_terminal_;
  std::shared_ptr<spdlog::logger> log_;
  bool has_live_line_ = false;
  Clock::time_point last_update_ = Clock::now();
  std::int64_t first_step_ = 0;  ///< Of this process, which may have resumed a run.
  Clock::time_point first_step_end_;
};

/// "loss 0.0312, accuracy 99.01%", or with the perplexity where there is no accuracy.
std::string scores(const trainer::EvaluationResult& result);

}  // namespace fp8train::cli

namespace fp8train::cli {

/// "0:07", "12:30" or "1:02:03".
std::string clock_time(double seconds);

/// "[=====>    ]"
std::string progress_bar(std::int64_t done, std::int64_t total);

/// Whether this process prints for its job.
bool is_first_rank();

/// Writes to standard output and flushes it, on rank 0 alone. Throws Error if that fails.
void print(std::string_view text);

}  // namespace fp8train::cli
