// How a run reports its progress, since the library never prints.
#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <thread>

#include "fp8train/engine.hpp"
#include "hub/hub.hpp"

namespace fp8train::trainer {

/// What an objective reports beside its loss, by name.
using Metrics = std::map<std::string, double>;

struct StepRecord {
  StepReport report;
  Metrics metrics;  ///< Means over the step's targets.
  std::int64_t total_steps = 0;
  double epoch = 0;               ///< Passes over the data so far.
  std::int64_t num_tokens = 0;    ///< So far, supervised or not.
  double seconds = 0;             ///< Spent in steps so far.
  double tokens_per_second = 0;   ///< Of the steps since the last logged one.
  std::string_view unit;          ///< As in TaskKind.
  bool logged = false;            ///< Whether metrics.jsonl has a line for this step.
  bool printed = false;           ///< Whether the console should have one.
  std::int64_t memory_bytes = 0;  ///< The most that this rank's tensors have held at once.
};

struct EvaluationResult {
  double loss = 0;  ///< The mean over all targets.
  std::int64_t targets = 0;
  std::int64_t examples = 0;
  Metrics metrics;  ///< Means, like the loss.

  double perplexity() const { return std::exp(loss); }
  std::optional<double> accuracy() const {
    for (const char* name : {"accuracy", "rewards/accuracies"})
      if (metrics.contains(name)) return metrics.at(name);
    return std::nullopt;
  }
};

struct Answer {
  std::string text;
  bool cut_short = false;  ///< A limit ended it, not the model.
};

struct Sample {
  std::string prompt;
  Answer before;
  std::optional<Answer> after;
};

/// Messages may quote a user's files, and so may hold any bytes. Each rank has its own Observer.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void on_info(const std::string& /*message*/) {}
  virtual void on_warning(const std::string& /*message*/) {}
  virtual void on_download(const DownloadProgress& /*progress*/) {}
  /// The steps begin. Until now, ending the process would have lost no work.
  virtual void on_start() {}
  /// Asked after every step. If it is true on any rank, all save a checkpoint and stop.
  virtual bool should_stop() { return false; }
  /// Passes the time until the job tries again to write to a full disk.
  virtual void wait(std::chrono::seconds pause) { std::this_thread::sleep_for(pause); }
  /// After every step, logged or not.
  virtual void on_step(const StepRecord& /*record*/) {}
  /// Work other than a step, such as "evaluating", has got this far.
  virtual void on_progress(std::string_view /*activity*/, std::int64_t /*done*/, std::int64_t /*total*/) {}
  virtual void on_evaluation(std::int64_t /*step*/, const EvaluationResult& /*result*/) {}
  /// Before training, and again after it with both answers. On rank 0 alone.
  virtual void on_samples(std::span<const Sample> /*samples*/) {}
};

/// The environment's options, with downloads reported to `observer`.
inline HubOptions hub_options(Observer& observer) {
  HubOptions hub = HubOptions::from_environment();
  hub.on_progress = [&observer](const DownloadProgress& progress) { observer.on_download(progress); };
  hub.on_warning = [&observer](const std::string& message) { observer.on_warning(message); };
  return hub;
}

}  // namespace fp8train::trainer
