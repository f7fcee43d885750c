// Config and train(): the public side of src/config and src/trainer.
#include "fp8train/train.hpp"

#include <algorithm>

#include "api/callback_observer.hpp"
#include "comm/job.hpp"
#include "config/keys.hpp"
#include "core/check.hpp"
#include "core/printable.hpp"
#include "fp8train/config.hpp"
#include "io/files.hpp"
#include "trainer/plan.hpp"
#include "trainer/runtime.hpp"
#include "trainer/trainer.hpp"

namespace fp8train {
namespace {

RunConfig read_arguments(int argc, const char* const* argv) {
  constexpr std::string_view kJoined = "--config=";
  const auto fail_with_usage = [&] {
    fail<InputError>("usage: {} --config FILE [--KEY VALUE]...; 'fp8train --help' lists the keys",
                     argc > 0 ? argv[0] : "PROGRAM");
  };
  if (argc < 2) fail_with_usage();
  std::optional<std::filesystem::path> file;
  std::vector<std::string> overrides;
  for (int i = 1; i < argc; ++i) {
    const std::string_view word = argv[i];
    const bool is_apart = word == "--config";
    if (is_apart || word.starts_with(kJoined)) {
      if (file || (is_apart && i + 1 == argc)) fail_with_usage();
      file = with_home(std::string(is_apart ? argv[++i] : word.substr(kJoined.size())), "--config");
    } else {
      if (word == "--help" || word == "-h") fail_with_usage();
      overrides.emplace_back(word);
    }
  }
  return config::read_config(file, overrides);
}

struct Value {
  std::vector<std::string> items;
  bool is_list = false;
};

Value find_value(RunConfig config, std::string_view name) {
  const std::vector<config::Key> keys = config::all_keys(config);
  const auto key = std::ranges::find(keys, name, &config::Key::name);
  if (key == keys.end()) fail<UsageError>("Config: there is no key '{}'", name);
  return {.items = key->field.write(), .is_list = key->field.is_list};
}

}  // namespace

Config::Config(const std::filesystem::path& file, const std::vector<std::string>& overrides)
    : impl_(std::make_shared<RunConfig>(config::read_config(file, overrides))) {}

Config::Config(int argc, const char* const* argv) : impl_(std::make_shared<RunConfig>(read_arguments(argc, argv))) {}

const RuntimeOptions& Config::runtime_options() const { return impl_->runtime; }

Plan Config::plan(const Runtime& runtime, std::int64_t rows) const {
  const RunConfig config = trainer::fitted_to(runtime, *impl_);
  const SamplerOptions sampler = trainer::sampler_options(config);
  const trainer::RunPlan plan = trainer::make_plan(config, Sampler(runtime, rows, sampler).steps_per_epoch());
  std::vector<std::string> warnings = config::config_warnings(config);
  std::ranges::move(trainer::plan_warnings(config, plan), std::back_inserter(warnings));
  for (std::string& warning : warnings) warning = printable(warning);
  return {.sampler = sampler,
          .engine = trainer::engine_options(config, plan),
          .steps = plan.total_steps,
          .logging_steps = plan.logging_steps,
          .eval_steps = plan.eval_steps,
          .save_steps = plan.save_steps,
          .warnings = std::move(warnings)};
}

std::optional<std::string> Config::get(std::string_view key) const {
  const Value value = find_value(*impl_, key);
  if (value.is_list) fail<UsageError>("Config: {} takes a list; call get_list()", key);
  return value.items.empty() ? std::nullopt : std::optional(value.items.front());
}

std::vector<std::string> Config::get_list(std::string_view key) const { return find_value(*impl_, key).items; }

TrainResult train(const Config& config, const Callbacks& callbacks) {
  CallbackObserver observer(callbacks, find_launch().rank);
  const trainer::RunResult result = trainer::train(config.impl(), observer);
  if (result.ending == trainer::Ending::FinishedEarlier)
    observer.on_info(fmt::format("nothing to do: {} holds this run's model", config.impl().output_dir.string()));
  return {.finished = result.ending != trainer::Ending::Stopped,
          .steps = result.progress.step,
          .warnings = observer.warnings()};
}

}  // namespace fp8train
