#include "trainer/metrics_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/check.hpp"
#include "io/files.hpp"
#include "trainer/reports.hpp"

namespace fp8train::job {
namespace {

std::string cannot_write(const std::filesystem::path& file) {
  const std::string reason = std::generic_category().message(errno);
  return fmt::format("cannot write {}: {}", file.string(), reason);
}

}  // namespace

MetricsLog::MetricsLog(std::filesystem::path path, const KeptLines& kept,
                       std::function<void(const std::string&)> on_warning)
    : path_(std::move(path)), on_warning_(std::move(on_warning)) {
  constexpr mode_t kMode = 0666;  // Before the umask.
  if (kept.steps == 0) remove_file(path_);
  if (is_file(path_)) drop_later_lines(kept);
  descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, kMode);
  if (descriptor_ < 0) throw Error(cannot_write(path_));
}

MetricsLog::~MetricsLog() { ::close(descriptor_); }

void MetricsLog::drop_later_lines(const KeptLines& kept) {
  const std::string text = read_file(path_);
  std::string rest;
  for (std::size_t begin = 0, end = 0; (end = text.find('\n', begin)) != std::string::npos; begin = end + 1) {
    const std::string_view line = std::string_view(text).substr(begin, end + 1 - begin);
    const std::optional<LoggedStep> logged = read_metrics_line(line);
    if (!logged || logged->step > (logged->is_evaluation ? kept.evaluations : kept.steps)) continue;
    if (logged->is_evaluation) last_evaluated_ = logged->step;
    rest += line;
  }
  if (rest.size() < text.size()) write_file(path_, rest);
}

void MetricsLog::append(const std::string& line) {
  backlog_ += line + '\n';
  note_outcome(write_backlog());
}

void MetricsLog::sync() {
  // EINVAL: the file system cannot sync.
  note_outcome(write_backlog() && (::fdatasync(descriptor_) == 0 || errno == EINVAL));
}

bool MetricsLog::write_backlog() {
  while (!backlog_.empty()) {
    const ssize_t count = ::write(descriptor_, backlog_.data(), backlog_.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) backlog_.erase(0, count);
  }
  return true;
}

void MetricsLog::note_outcome(bool succeeded) {
  if (!std::exchange(is_failing_, !succeeded) && !succeeded)
    on_warning_(cannot_write(path_) + "; the run goes on, and writes the missing lines when it can");
}

}  // namespace fp8train::job
