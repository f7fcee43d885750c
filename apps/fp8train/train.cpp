// fp8train train, with --dry-run, and fp8train eval.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "apps/fp8train/commands.hpp"
#include "apps/fp8train/plan_output.hpp"
#include "apps/fp8train/signals.hpp"
#include "comm/job.hpp"
#include "data/arrow_records.hpp"
#include "engine/runtime_info.hpp"
#include "io/http.hpp"
#include "trainer/dry_run.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/format.hpp"
#include "trainer/run_log.hpp"
#include "trainer/trainer.hpp"

namespace fp8train::cli {

namespace {

using trainer::byte_size;
using trainer::counted;

struct DryRunFlags {
  bool json = false;
  int world_size = find_launch().size;
  int memory_gb = 0;
};

void print_dry_run(const RunConfig& config, const DryRunFlags& flags, Console& console) {
  constexpr std::int64_t kGigabyte = 1'000'000'000;
  if (!is_first_rank()) return;
  trainer::DryRunOptions options{.world_size = flags.world_size};
  if (flags.memory_gb > 0) options.memory_bytes = flags.memory_gb * kGigabyte;
  const trainer::DryRun plan = trainer::dry_run(config, options, console);
  console.clear_live_line();
  print(flags.json ? to_json(plan) : describe(plan, config.task.unit));
}

int run_train(const RunConfig& config, Console& console) {
  std::signal(SIGPIPE, SIG_IGN);  // A reader of the log that goes away must not take the run with it.
  std::signal(SIGXFSZ, SIG_IGN);  // Nor must a report that outgrows a limit on files.
  handle_stop_signals();

  const trainer::RunResult result = trainer::train(config, console);
  const trainer::RunProgress& progress = result.progress;
  const std::string steps = counted(progress.step, "step");
  switch (result.ending) {
    case trainer::Ending::Finished:
      console.on_info(fmt::format(
          "done: {}, {} skipped, in {} at {:.0f} {}/s; tensors took at most {}{}", steps, progress.skipped_steps,
          clock_time(progress.seconds), static_cast<double>(progress.num_tokens) / progress.seconds, config.task.unit,
          byte_size(result.peak_memory_bytes),
          result.evaluation ? "; the saved model has validation " + scores(*result.evaluation) : ""));
      break;
    case trainer::Ending::FinishedEarlier:
      console.on_info(
          fmt::format("nothing to do: {} holds this run's model after {} {}; raise {} to go on, or {} to start over",
                      config.output_dir.string(), progress.stopped_early ? "an early stop at" : "all", steps,
                      progress.stopped_early ? "early_stopping_patience" : "max_steps",
                      config.overwrite_output_dir ? "remove its checkpoints" : "pass --overwrite_output_dir"));
      break;
    case trainer::Ending::Stopped:
      const Resume& resume = config.resume_from_checkpoint;
      console.on_info(fmt::format("stopped by a signal after {}; to continue, run the same command{}", steps,
                                  resume.enabled ? "" : " with --resume_from_checkpoint auto"));
      return kExitStopped;
  }
  return kExitDone;
}

}  // namespace

int train_command(const Words& words, Console& console) {
  namespace field = config::field;
  constexpr int kMaxRanks = 4096;
  ConfigCommand app(overview(), "fp8train");
  const CLI::Option* version = app.add_flag("--version")->description("Print the version and what was built in");
  const CLI::Option* reference = app.add_flag("--config-reference")->description("Print the keys as a Markdown page");
  bool is_dry_run = false;
  DryRunFlags flags;
  CLI::Option* dry_run = app.add_flag(
      "--dry-run", is_dry_run, "Print what the job needs; that takes no weights or GPU, and the data is optional");
  add_field(app, "--world-size", field::integer(flags.world_size, 1, kMaxRanks), "The ranks to plan for")
      ->needs(dry_run);
  add_field(app, "--memory-gb", field::integer(flags.memory_gb, 0), "Of one rank's device; 0 takes what is free here")
      ->needs(dry_run);
  app.add_flag("--json", flags.json, "Print the plan as JSON")->needs(dry_run);

  if (!parse(app, words)) {
    print("Keys, with their defaults. Set them in the file, or override it with --KEY VALUE.\n" +
          config::config_help());
  } else if (version->count() > 0) {
    std::string info = build_info();
    if (!info.ends_with('\n')) info += '\n';
    print(fmt::format("{}downloads: {}\n", info, http_library().value_or("none (built without libcurl)")));
    print(fmt::format("Parquet and Arrow: {}\n",
                      data::find_arrow_reader().value_or("none (no fp8train-arrow)").string()));
  } else if (reference->count() > 0) {
    print(config::config_reference());
  } else if (is_dry_run) {
    print_dry_run(app.read_config(), flags, console);
  } else {
    return run_train(app.read_config(), console);
  }
  return kExitDone;
}

int eval_command(const Words& words, Console& console) {
  ConfigCommand app("Measures the loss and perplexity of model_name_or_path on validation_file.", "fp8train eval");
  bool json = false;
  app.add_flag("--json", json, "Print the result as JSON");
  if (!parse(app, words)) return kExitDone;
  const trainer::EvaluationResult result = trainer::evaluate(app.read_config(), console);
  console.clear_live_line();
  print(json ? trainer::to_json(result) + '\n'
             : fmt::format("{}, over {} in {}\n", scores(result), counted(result.targets, "target"),
                           counted(result.examples, "example")));
  return kExitDone;
}

}  // namespace fp8train::cli
