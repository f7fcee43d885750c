#include "apps/fp8train/commands.hpp"

#include <fmt/core.h>

#include <csignal>

#include "apps/fp8train/signals.hpp"
#include "apps/fp8train/text.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/format.hpp"
#include "trainer/trainer.hpp"

namespace fp8train::cli {

void run_train(const RunConfig& config, Console& console) {
  std::signal(SIGPIPE, SIG_IGN);  // A reader of the log that goes away must not take the run with it.
  std::signal(SIGXFSZ, SIG_IGN);  // Nor must a report that outgrows a limit on files.
  handle_stop_signals();

  const trainer::RunResult result = trainer::train(config, console);
  const trainer::RunProgress& progress = result.progress;
  const std::string steps = trainer::counted(progress.step, "step");
  switch (result.ending) {
    case trainer::Ending::Finished:
      return console.on_info(fmt::format(
          "done: {}, {} skipped, in {} at {:.0f} {}/s; tensors took at most {}{}", steps, progress.skipped_steps,
          clock_time(progress.seconds), static_cast<double>(progress.num_tokens) / progress.seconds,
          trainer::token_unit(config), trainer::byte_size(result.peak_memory_bytes),
          result.evaluation ? "; the saved model has validation " + scores(*result.evaluation) : ""));
    case trainer::Ending::FinishedEarlier:
      return console.on_info(fmt::format(
          "nothing to do: {} holds this run's model after all {}; raise max_steps to go on, or {} to start over",
          config.output_dir.string(), steps,
          config.overwrite_output_dir ? "remove its checkpoints" : "pass --overwrite_output_dir"));
    case trainer::Ending::Stopped:
      const Resume& resume = config.resume_from_checkpoint;
      console.on_info(fmt::format("stopped by a signal after {}; to continue, run the same command{}", steps,
                                  resume.enabled ? "" : " with --resume_from_checkpoint auto"));
      throw Stopped();
  }
}

void run_eval(const RunConfig& config, const EvalOptions& options, Console& console) {
  const trainer::EvaluationResult result = trainer::evaluate(config, console);
  console.clear_live_line();
  print(options.json ? trainer::to_json(result) + '\n'
                     : fmt::format("{}, over {} in {}\n", scores(result), trainer::counted(result.targets, "target"),
                                   trainer::counted(result.examples, "example")));
}

}  // namespace fp8train::cli
