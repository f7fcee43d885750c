#include "apps/fp8train/commands.hpp"

#include <fmt/core.h>

#include <csignal>

#include "apps/fp8train/signals.hpp"
#include "apps/fp8train/text.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/trainer.hpp"
#include "trainer/wording.hpp"

namespace fp8train::cli {

void run_train(const job::Config& config, Console& console) {
  std::signal(SIGPIPE, SIG_IGN);  // A reader of the log that goes away must not take the run with it.
  std::signal(SIGXFSZ, SIG_IGN);  // Nor must a report that outgrows a limit on files.
  handle_stop_signals();

  const job::RunResult result = job::train(config, console);
  const job::Progress& progress = result.progress;
  const std::string steps = job::counted(progress.step, "step");
  switch (result.ending) {
    case job::Ending::Finished:
      return console.on_info(fmt::format(
          "done: {}, {} skipped, in {} at {:.0f} {}/s; tensors took at most {}{}", steps, progress.skipped_steps,
          clock_time(progress.seconds), static_cast<double>(progress.num_tokens) / progress.seconds,
          job::token_unit(config), job::byte_size(result.peak_memory_bytes),
          result.evaluation ? "; the saved model has validation " + scores(*result.evaluation) : ""));
    case job::Ending::FinishedEarlier:
      return console.on_info(fmt::format(
          "nothing to do: {} holds this run's model after all {}; raise max_steps to go on, or {} to start over",
          config.output_dir.string(), steps,
          config.overwrite_output_dir ? "remove its checkpoints" : "pass --overwrite_output_dir"));
    case job::Ending::Stopped:
      const job::Resume& resume = config.resume_from_checkpoint;
      console.on_info(fmt::format("stopped by a signal after {}; to continue, run the same command{}", steps,
                                  resume.enabled ? "" : " with --resume_from_checkpoint auto"));
      throw Stopped();
  }
}

void run_eval(const job::Config& config, const EvalOptions& options, Console& console) {
  const job::EvaluationResult result = job::evaluate(config, console);
  console.clear_live_line();
  print(options.json ? job::to_json(result) + '\n'
                     : fmt::format("{}, over {} in {}\n", scores(result), job::counted(result.targets, "target"),
                                   job::counted(result.examples, "example")));
}

}  // namespace fp8train::cli
