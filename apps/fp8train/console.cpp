#include "apps/fp8train/console.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "apps/fp8train/signals.hpp"
#include "comm/job.hpp"
#include "core/check.hpp"
#include "core/printable.hpp"
#include "trainer/format.hpp"

namespace fp8train::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kRedrawInterval = 100ms;
constexpr auto kPlainProgressInterval = 10s;
constexpr const char* kEraseLine = "\r\x1b[K";

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::size_t terminal_width() {
  constexpr std::size_t kUsualWidth = 80;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kUsualWidth;
}

std::string shown(const trainer::Answer& answer) {
  if (answer.text.empty() && !answer.cut_short) return "(nothing)";
  const std::string_view text = answer.text;
  return printable(text.substr(text.starts_with(' ') ? 1 : 0)) + (answer.cut_short ? " [...]" : "");
}

}  // namespace

std::string scores(const trainer::EvaluationResult& result) {
  if (const auto margin = result.metrics.find("rewards/margins"); margin != result.metrics.end())
    return fmt::format("loss {:.4f}, reward accuracy {:.1f}%, reward margin {:.3f}", result.loss,
                       100 * result.metrics.at("rewards/accuracies"), margin->second);
  if (const auto accuracy = result.accuracy())
    return fmt::format("loss {:.4f}, accuracy {:.2f}%", result.loss, 100 * *accuracy);
  return fmt::format("loss {:.4f}, perplexity {:.2f}", result.loss, result.perplexity());
}

Console::Console() : is_terminal_(is_first_rank() && isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb") {
  const auto color =
      is_terminal_ && environment("NO_COLOR").empty() ? spdlog::color_mode::always : spdlog::color_mode::never;
  log_ = std::make_shared<spdlog::logger>("fp8train", std::make_shared<spdlog::sinks::stderr_color_sink_st>(color));
  log_->set_pattern("%H:%M:%S %^%l%$: %v");
  if (!is_first_rank()) log_->set_level(spdlog::level::err);
}

Console::~Console() { clear_live_line(); }

void Console::on_info(const std::string& message) {
  clear_live_line();
  log_->info(printable(message));
}

void Console::on_warning(const std::string& message) {
  clear_live_line();
  log_->warn(printable(message));
}

void Console::on_error(const std::string& message) {
  clear_live_line();
  log_->error(printable(message, LineBreaks::Keep));
}

void Console::on_download(const DownloadProgress& progress) {
  const std::string received = trainer::byte_size(progress.received);
  if (progress.finished) return on_info(fmt::format("downloaded {} ({})", progress.file, received));
  const std::string total = progress.total > 0 ? " of " + trainer::byte_size(progress.total) : "";
  const std::string line = fmt::format("downloading {}: {}{}", progress.file, received, total);
  if (is_terminal_) {
    show_live_line(fmt::format("{} {}", progress_bar(progress.received, progress.total), printable(line)));
  } else if (is_due(kPlainProgressInterval)) {
    on_info(line);
  }
}

void Console::on_start() { defer_stop_signals(); }

bool Console::should_stop() { return stop_requested(); }

void Console::on_step(const trainer::StepRecord& record) {
  const StepReport& report = record.report;
  // Wall time counts the evaluations too. The first step also warms the memory pool, so later estimates leave it out.
  if (first_step_ == 0) {
    first_step_ = report.step;
    first_step_end_ = Clock::now();
  }
  const std::chrono::duration<double> since_first = Clock::now() - first_step_end_;
  const double step_seconds = report.step == first_step_
                                  ? record.seconds / static_cast<double>(report.step)
                                  : since_first.count() / static_cast<double>(report.step - first_step_);
  const std::string line =
      fmt::format("step {}/{}  loss {:.4f}  {:.0f} {}/s  {} left", report.step, record.total_steps, report.loss,
                  record.tokens_per_second, record.unit,
                  clock_time(step_seconds * static_cast<double>(record.total_steps - report.step)));
  if (is_terminal_ && report.step < record.total_steps) {
    show_live_line(fmt::format("{} {}", progress_bar(report.step, record.total_steps), line));
  } else if (record.printed) {
    on_info(line);
  }
}

void Console::on_progress(std::string_view activity, std::int64_t done, std::int64_t total) {
  if (!is_terminal_) {
    if (done == 0) last_update_ = Clock::now();  // Only long work is worth a line.
    if (total > 0 && is_due(kPlainProgressInterval)) on_info(fmt::format("{}: {}%", activity, 100 * done / total));
    return;
  }
  if (done == 0) clear_live_line();  // So that a new activity shows at once.
  show_live_line(fmt::format("{} {}", progress_bar(done, total), activity));
}

void Console::on_count(const std::string& line) {
  if (is_terminal_) {
    show_live_line(line);
  } else if (is_due(kPlainProgressInterval)) {
    on_info(line);
  }
}

void Console::on_evaluation(std::int64_t step, const trainer::EvaluationResult& result) {
  on_info(fmt::format("step {}: validation {}", step, scores(result)));
}

void Console::on_samples(std::span<const trainer::Sample> samples) {
  std::string text = samples.front().after ? "\nAnswers before and after training\n" : "\nAnswers before training\n";
  for (const trainer::Sample& sample : samples) {
    text += fmt::format("\n  prompt: {}\n  before: {}\n", printable(sample.prompt), shown(sample.before));
    if (sample.after) text += fmt::format("  after:  {}\n", shown(*sample.after));
  }
  clear_live_line();
  try {
    print(text + '\n');
  } catch (const Error& error) {
    on_warning(error.what());  // The model matters more than its samples.
  }
}

void Console::clear_live_line() {
  if (std::exchange(has_live_line_, false)) std::fputs(kEraseLine, stderr);
}

void Console::show_live_line(const std::string& line) {
  if (!is_due(kRedrawInterval) && has_live_line_) return;
  // A line that wrapped could not be erased.
  std::fputs((kEraseLine + line.substr(0, terminal_width() - 1)).c_str(), stderr);
  has_live_line_ = true;
}

bool Console::is_due(Clock::duration interval) {
  const Clock::time_point now = Clock::now();
  if (now - last_update_ < interval) return false;
  last_update_ = now;
  return true;
}

std::string clock_time(double seconds) {
  constexpr long long kMinute = 60;
  constexpr long long kHour = 60 * kMinute;
  const long long total = std::llround(seconds);
  if (total < kHour) return fmt::format("{}:{:02}", total / kMinute, total % kMinute);
  return fmt::format("{}:{:02}:{:02}", total / kHour, total % kHour / kMinute, total % kMinute);
}

std::string progress_bar(std::int64_t done, std::int64_t total) {
  constexpr int kWidth = 16;
  const double share = total > 0 ? static_cast<double>(done) / static_cast<double>(total) : 0;
  std::string bar(static_cast<std::size_t>(std::clamp(share, 0.0, 1.0) * kWidth), '=');
  bar += '>';
  bar.resize(kWidth, ' ');
  return fmt::format("[{}]", bar);
}

bool is_first_rank() {
  static const int rank = find_launch().rank;
  return rank == 0;
}

void print(std::string_view text) {
  if (text.empty() || !is_first_rank()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail<Error>("cannot write to standard output: {}", std::generic_category().message(errno));
}

}  // namespace fp8train::cli
