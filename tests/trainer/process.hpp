#pragma once

#include <sys/types.h>

#include <optional>

#include "trainer/support.hpp"

namespace fp8train::test {

struct ProcessOptions {
  int ranks = 1;  ///< More than one takes mpirun.
  Words environment;
  std::optional<std::string> program;  ///< In place of fp8train.
};

/// The built program, running in a job's folder, with an empty model cache and offline unless the options say
/// otherwise.
class Process {
 public:
  /// In place of a rank: mpirun itself.
  static constexpr int kLauncher = -1;

  Process(const Job& job, const Words& words, const ProcessOptions& options = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// Until metrics.jsonl has this many lines. Throws if the program ends first.
  void wait_for_steps(int count);
  /// Returns false if the rank has ended.
  bool signal(int rank, int signal) const;
  /// Signals that are sent close together may arrive as one, so this keeps sending.
  void signal_until_gone(int rank, int signal) const;

  /// The status is 128 + N after signal N, as in a shell.
  Outcome wait();

 private:
  bool has_ended(int wait_options);

  const Job& job_;
  TempDir scratch_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

}  // namespace fp8train::test
