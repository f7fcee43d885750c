#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace fp8train::job {

/// The last steps whose lines a resumed run keeps.
struct KeptLines {
  std::int64_t steps = 0;
  std::int64_t evaluations = 0;
};

/// metrics.jsonl. Each line is written at once. What the disk does not take waits in memory until it does.
class MetricsLog {
 public:
  /// Drops torn lines, and those that are not to be kept. Throws Error if the file cannot be opened. Later failures go
  /// to `on_warning`, once until writing works again.
  MetricsLog(std::filesystem::path path, const KeptLines& kept, std::function<void(const std::string&)> on_warning);
  ~MetricsLog();
  MetricsLog(const MetricsLog&) = delete;
  MetricsLog& operator=(const MetricsLog&) = delete;

  /// The last step among the kept lines that has an evaluation, or 0.
  std::int64_t last_evaluated() const { return last_evaluated_; }

  void append(const std::string& line);
  /// Waits for the disk.
  void sync();

 private:
  void drop_later_lines(const KeptLines& kept);
  bool write_backlog();
  void note_outcome(bool succeeded);

  std::filesystem::path path_;
  std::function<void(const std::string&)> on_warning_;
  std::int64_t last_evaluated_ = 0;
  int descriptor_ = -1;
  std::string backlog_;
  bool is_failing_ = false;
};

}  // namespace fp8train::job
