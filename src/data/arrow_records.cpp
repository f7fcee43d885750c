#include "data/arrow_records.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <sstream>
#include <system_error>
#include <utility>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/environment.hpp"

namespace fp8train::data {
namespace {

constexpr const char* kArrowReader = "fp8train-arrow";
constexpr std::size_t kPipeBytes = 1 << 16;
/// The dynamic loader's, when a library is missing.
constexpr int kCannotLoadStatus = 127;

/// Returns errno's value, or 0.
int spawn(std::string program, int input, int output, pid_t& process) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);

  // A terminal or a scheduler sends these to every process of a job, and the run decides what they mean. If it ends,
  // the reader does too, at its next write.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGUSR1}) sigaddset(&blocked, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  const std::array<char*, 2> arguments = {program.data(), nullptr};
  const int error = posix_spawn(&process, program.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

int wait_for(pid_t process) {
  int status = 0;
  while (::waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

bool is_arrow_or_parquet(const std::filesystem::path& path) {
  const std::string start = read_start(path, 8);
  return start.starts_with("PAR1") || start.starts_with("ARROW1") || start.starts_with("\xFF\xFF\xFF\xFF");
}

std::optional<std::filesystem::path> find_arrow_reader() {
  std::error_code ignored;
  std::string folder = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  std::istringstream others(environment_variable({"PATH"}));
  do {
    std::filesystem::path program = std::filesystem::path(folder) / kArrowReader;
    if (program.is_absolute() && is_file(program)) return program;
  } while (std::getline(others, folder, ':'));
  return std::nullopt;
}

std::filesystem::path require_arrow_reader(std::string_view file) {
  if (auto program = find_arrow_reader()) return *std::move(program);
  fail<InputError>(
      "{}: Parquet and Arrow files need {}, which is neither beside this program nor on the PATH. It is built with "
      "fp8train if Apache Arrow is there: install libparquet-dev, or else micromamba or conda, and build again with "
      "scripts/quickstart.sh; or give CMake its prefix as FP8TRAIN_ARROW_ROOT",
      file, kArrowReader);
}

ArrowRecords::ArrowRecords(const std::filesystem::path& path) : name_(path.string()) {
  const std::filesystem::path program = require_arrow_reader(name_);
  const InputFile file(path);
  size_ = file.size();
  const int input = file.duplicate_descriptor();
  std::array ends = {-1, -1};
  const int error = ::pipe2(ends.data(), O_CLOEXEC) != 0 ? errno : spawn(program, input, ends[1], reader_);
  ::close(input);
  ::close(ends[1]);
  output_ = ends[0];
  if (error == 0) return;
  ::close(output_);
  fail<InputError>("{}: cannot start {}: {}", name_, program.string(), std::generic_category().message(error));
}

ArrowRecords::~ArrowRecords() {
  ::close(output_);
  if (reader_ == 0) return;
  if (!is_at_end_) ::kill(reader_, SIGKILL);
  wait_for(reader_);
}

std::optional<Record> ArrowRecords::next() {
  std::string last_words;
  while (!is_at_end_) {
    const std::optional<std::string_view> line = read_line();
    if (!line) fail_with(last_words);
    if (line->starts_with('{')) return Record{.line = ++rows_, .content = JsonText{std::string(*line)}};
    if (line->starts_with('@')) {
      bytes_read_ = ascii::parse_count(line->substr(1)).value_or(bytes_read_);
    } else {
      is_at_end_ = *line == ".";
      last_words = *line;
    }
  }
  bytes_read_ = size_;
  return std::nullopt;
}

std::optional<std::string_view> ArrowRecords::read_line() {
  for (std::size_t searched = consumed_;;) {
    if (const std::size_t end = buffer_.find('\n', searched); end != std::string::npos) {
      const std::size_t begin = std::exchange(consumed_, end + 1);
      return std::string_view(buffer_).substr(begin, end - begin);
    }
    buffer_.erase(0, std::exchange(consumed_, 0));
    searched = buffer_.size();
    buffer_.resize(searched + kPipeBytes);
    const ssize_t count = TEMP_FAILURE_RETRY(::read(output_, buffer_.data() + searched, kPipeBytes));
    buffer_.resize(searched + std::max<ssize_t>(count, 0));
    if (count <= 0) return std::nullopt;
  }
}

void ArrowRecords::fail_with(const std::string& last_words) {
  const int status = wait_for(std::exchange(reader_, 0));
  const std::string place = fmt::format("{}:{}", name_, rows_ + 1);
  if (WIFSIGNALED(status))
    fail<InputError>("{}: {} ended with signal {}; unless it was killed, the file is damaged: fetch or write it again",
                     place, kArrowReader, WTERMSIG(status));
  if (WEXITSTATUS(status) == kCannotLoadStatus)
    fail<InputError>("{}: {}; restore Apache Arrow, or build fp8train again", name_, last_words);
  fail<InputError>("{}: {}", place, last_words);
}

}  // namespace fp8train::data
