#include "apps/fp8train/signals.hpp"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <tuple>

namespace fp8train::cli {
namespace {

// A handler may run on any thread.
static_assert(std::atomic<bool>::is_always_lock_free);
std::atomic<bool> is_deferred = false;
std::atomic<bool> is_requested = false;
std::atomic<bool> was_interrupted = false;

void on_signal(int signal) {
  if (!is_deferred) _exit(kExitStopped);
  is_requested = true;
  if (signal != SIGINT) return;
  if (was_interrupted.exchange(true)) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  } else if (isatty(STDERR_FILENO) != 0) {
    constexpr std::string_view kHint = "\nsaving before stopping; press Ctrl-C again to stop at once\n";
    std::ignore = write(STDERR_FILENO, kHint.data(), kHint.size());
  }
}

void on_signal_keeping_errno(int signal) {
  const int interrupted_errno = errno;
  on_signal(signal);
  errno = interrupted_errno;
}

}  // namespace

void handle_stop_signals() {
  struct sigaction action {};
  action.sa_handler = on_signal_keeping_errno;
  action.sa_flags = SA_RESTART;
  sigemptyset(&action.sa_mask);
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) sigaction(signal, &action, nullptr);
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // Under nohup the run goes on.
}

void defer_stop_signals() { is_deferred = true; }

bool stop_requested() { return is_requested; }

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { was_interrupted = true; };
  action.sa_flags = SA_RESTART;
  sigemptyset(&action.sa_mask);
  sigaction(SIGINT, &action, nullptr);
}

bool take_interrupt() { return was_interrupted.exchange(false); }

bool wait_for_input() {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
  return poll(&input, 1, -1) >= 0 || errno != EINTR;  // Unlike a read, it is not restarted.
}

}  // namespace fp8train::cli
