#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fp8train/options.hpp"
#include "fp8train/runtime.hpp"
#include "fp8train/sampler.hpp"

namespace fp8train {

struct RunConfig;

/// What a config means for a loop, once the ranks and the size of the data are known.
struct Plan {
  SamplerOptions sampler;          ///< For the training data.
  EngineOptions engine;            ///< With the run's lengths in its schedule.
  std::int64_t steps = 0;          ///< Of the entire run.
  std::int64_t logging_steps = 0;  ///< The steps from one log line to the next; 0 for none.
  std::int64_t eval_steps = 0;     ///< The same for evaluations.
  std::int64_t save_steps = 0;     ///< The same for checkpoints.
  /// For the user to see: the settings that have no effect.
  std::vector<std::string> warnings;
};

/// A run's settings, with the keys of docs/config.md. Immutable; copies are cheap. The constructors throw InputError,
/// with the file, line and key, for a setting that is unknown, repeated, malformed or out of range.
class Config {
 public:
  /// Reads a YAML file, and then overrides in the words of a command line: {"--learning_rate", "1e-5"}.
  explicit Config(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});
  /// Reads main()'s arguments: --config FILE [--KEY VALUE]...
  Config(int argc, const char* const* argv);

  /// The keys `device`, `threads` and `ddp_timeout`, for a Runtime.
  const RuntimeOptions& runtime_options() const;
  /// For this many rows of training data. Throws InputError if a DeepSpeed file's batch does not fit the ranks.
  Plan plan(const Runtime& runtime, std::int64_t rows) const;

  /// A key's value or default as text, if it has one. Throws UsageError if there is no such key, or it takes a list.
  std::optional<std::string> get(std::string_view key) const;
  /// The same for any key, item by item.
  std::vector<std::string> get_list(std::string_view key) const;

  /// For the library's own use.
  const RunConfig& impl() const { return *impl_; }

 private:
  std::shared_ptr<const RunConfig> impl_;
};

}  // namespace fp8train
