// A small job on disk, and a way to run the built program on it.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "support/files.hpp"
#include "trainer/observer.hpp"

namespace fp8train::test {

using Words = std::vector<std::string>;
using Series = std::vector<double>;

/// At each space.
Words split(const std::string& text);
Words operator+(Words first, const Words& second);

/// Row r has r + 2 tokens.
std::string token_rows(int count);

/// Every file below a folder.
std::map<std::filesystem::path, std::string> contents(const std::filesystem::path& folder);

struct Recorder : trainer::Observer {
  std::string log;
  std::vector<trainer::StepRecord> steps;

  void on_info(const std::string& message) override { log += message + '\n'; }
  void on_warning(const std::string& message) override { log += "warning: " + message + '\n'; }
  void on_step(const trainer::StepRecord& record) override { steps.push_back(record); }
};

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

/// Fails the test unless the status is 0.
Outcome succeeded(Outcome outcome);

/// A scratch folder with job.yaml, which trains a very small model from scratch on the 10 rows of rows.jsonl, 4 to a
/// step, into out/.
class Job : public TempDir {
 public:
  Job();

  std::filesystem::path output() const { return path() / "out"; }

  /// job.yaml with overrides.
  RunConfig config(Words overrides = {}) const;

  /// Runs the program in this folder, as a Process.
  Outcome run(const Words& words, const Words& environment = {}) const;
  /// Runs `fp8train --config job.yaml` with overrides.
  Outcome train(Words overrides = {}) const;

  /// The bytes of the saved model.
  std::string weights() const;
  nlohmann::json summary() const;
  /// One field from each line of metrics.jsonl that has `having`.
  Series series(const std::string& field, const std::string& having = "loss") const;
};

std::vector<nlohmann::json> json_lines(const std::string& text);

}  // namespace fp8train::test
