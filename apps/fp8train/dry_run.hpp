#pragma once

#include "apps/fp8train/console.hpp"
#include "apps/fp8train/options.hpp"

namespace fp8train::cli {

/// --dry-run and the options that go with it.
class DryRunFlags {
 public:
  /// Adds them to `app`, whose parsing then fills them in.
  explicit DryRunFlags(CLI::App& app);
  DryRunFlags(const DryRunFlags&) = delete;
  DryRunFlags& operator=(const DryRunFlags&) = delete;

  bool asked() const { return asked_; }
  /// Prints what the job would need, as text or as one line of JSON.
  void run(const RunConfig& config, Console& console) const;

 private:
  bool asked_ = false;
  bool json_ = false;
  int world_size_;
  int memory_gb_ = 0;
};

}  // namespace fp8train::cli
