#include "trainer/process.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <stdexcept>
#include <thread>

#include "io/files.hpp"
#include "support/ranks.hpp"

namespace fp8train::test {
namespace {

constexpr std::chrono::milliseconds kPause(5);

std::string for_shell(const std::string& word) {
  std::string result = " '";
  for (const char c : word) result += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return result + '\'';
}

}  // namespace

Process::Process(const Job& job, const Words& words, const ProcessOptions& options) : job_(job) {
  const std::string scratch = scratch_.path();
  const Words environment = {"env", "HF_HUB_OFFLINE=1", "HF_TOKEN=", "HF_HOME=" + scratch, "HF_HUB_CACHE=" + scratch};
  const Words launcher = options.ranks > 1 ? mpirun(options.ranks) : Words();
  const Words noting_pid = {"sh", "-c", R"(echo $$ > "$0/${OMPI_COMM_WORLD_RANK:-0}" && exec "$@")", scratch};
  std::string command = "cd" + for_shell(job.path()) + " && exec";
  for (const Words& part : {environment, options.environment, launcher, noting_pid,
                            Words{options.program.value_or(FP8TRAIN_PROGRAM)}, words})
    for (const std::string& word : part) command += for_shell(word);
  command += " >" + for_shell(scratch + "/out") + " 2>" + for_shell(scratch + "/err");

  std::string shell = "/bin/sh";
  std::string flag = "-c";
  const std::array<char*, 4> arguments = {shell.data(), flag.data(), command.data(), nullptr};
  if (posix_spawn(&pid_, shell.c_str(), nullptr, nullptr, arguments.data(), environ) != 0)
    throw std::runtime_error("cannot start " + command);
}

Process::~Process() {
  if (status_) return;
  kill(pid_, SIGTERM);
  has_ended(0);
}

void Process::wait_for_steps(int count) {
  const std::filesystem::path metrics = job_.output() / "metrics.jsonl";
  while (!is_file(metrics) || std::ranges::count(read_file(metrics), '\n') < count) {
    if (has_ended(WNOHANG)) throw std::runtime_error("the program has ended: " + wait().err);
    std::this_thread::sleep_for(kPause);
  }
}

bool Process::signal(int rank, int signal) const {
  return kill(rank == kLauncher ? pid_ : std::stoi(read_file(scratch_.path() / std::to_string(rank))), signal) == 0;
}

void Process::signal_until_gone(int rank, int signal) const {
  while (this->signal(rank, signal)) std::this_thread::sleep_for(kPause);
}

Outcome Process::wait() {
  has_ended(0);
  return {.status = status_.value_or(-1),
          .out = read_file(scratch_.path() / "out"),
          .err = read_file(scratch_.path() / "err")};
}

bool Process::has_ended(int wait_options) {
  constexpr int kSignalled = 128;
  if (int status = 0; !status_ && waitpid(pid_, &status, wait_options) == pid_)
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalled + WTERMSIG(status);
  return status_.has_value();
}

}  // namespace fp8train::test
