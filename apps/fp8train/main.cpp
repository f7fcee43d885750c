// The command line: which command, its options, and the exit status.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <optional>

#include "apps/fp8train/bench.hpp"
#include "apps/fp8train/commands.hpp"
#include "apps/fp8train/dry_run.hpp"
#include "apps/fp8train/export.hpp"
#include "apps/fp8train/generate.hpp"
#include "apps/fp8train/options.hpp"
#include "apps/fp8train/preview.hpp"
#include "apps/fp8train/selftest.hpp"
#include "apps/fp8train/signals.hpp"
#include "apps/fp8train/text.hpp"
#include "comm/job.hpp"
#include "config/faults.hpp"
#include "core/check.hpp"
#include "core/printable.hpp"
#include "engine/build_info.hpp"
#include "io/http.hpp"

namespace fp8train::cli {
namespace {

constexpr int kExitDone = 0;
constexpr int kExitFailed = 1;
constexpr int kExitBadInput = 2;

std::string overview();

/// A command that reads a config file, and takes every word that it does not know as an override.
class ConfigCommand : public CLI::App {
 public:
  ConfigCommand(const std::string& description, const std::string& name) : CLI::App(description, name) {
    add_field(*this, "--config", config::field::path_as_written(file_),
              "A YAML file of the keys that 'fp8train --help' lists")
        ->type_name("FILE");
    allow_extras();
  }

  RunConfig config() const {
    return config::read_config(file_.empty() ? std::nullopt : std::optional(file_), remaining());
  }

 private:
  std::filesystem::path file_;
};

void train_command(const Words& words, Console& console) {
  ConfigCommand app(overview(), "fp8train");
  const CLI::Option* version = app.add_flag("--version")->description("Print the version and what was built in");
  const CLI::Option* reference = app.add_flag("--config-reference")->description("Print the keys as a Markdown page");
  DryRunFlags dry_run(app);
  if (!parse(app, words))
    return print("Keys, with their defaults. Set them in the file, or override it with --KEY VALUE.\n" +
                 config::config_help());
  if (version->count() > 0) {
    std::string info = build_info();
    if (!info.ends_with('\n')) info += '\n';
    return print(fmt::format("{}downloads: {}\n", info, http_library().value_or("none (built without libcurl)")));
  }
  if (reference->count() > 0) return print(config::config_reference());
  if (dry_run.asked()) return dry_run.run(app.config(), console);
  run_train(app.config(), console);
}

void preview_command(const Words& words, Console& console) {
  ConfigCommand app("Shows the tokens of train_file, and which are trained on. Loads no weights.", "fp8train preview");
  PreviewOptions options;
  add_field(app, "--rows", config::field::integer(options.rows, 0), "Examples to show, in file order; 0 is all");
  app.add_flag("--json", options.json, "Print input_ids and labels, an example a line");
  if (parse(app, words)) run_preview(app.config(), options, console);
}

void eval_command(const Words& words, Console& console) {
  ConfigCommand app("Measures the loss and perplexity of model_name_or_path on validation_file.", "fp8train eval");
  EvalOptions options;
  app.add_flag("--json", options.json, "Print the result as JSON");
  if (parse(app, words)) run_eval(app.config(), options, console);
}

void selftest_command(const Words& words, Console& console) {
  CLI::App app("Checks every operation of a device against an FP64 reference.", "fp8train selftest");
  RunConfig config;
  selftest::Selection selection;
  add_device_options(app, config);
  app.add_flag("--short", selection.short_form, "Only the cases that a GPU's first run checks");
  app.add_option("--only", selection.only, "Only the cases whose 'suite: name' contains one of these");
  app.add_option("--skip", selection.skip, "Not the cases whose 'suite: name' contains one of these");
  if (parse(app, words)) run_selftest(config.runtime, selection, console);
}

void bench_command(const Words& words, Console& console) {
  CLI::App app("Measures a device's ceilings, each kernel against them, and whole training steps.", "fp8train bench");
  RunConfig config;
  std::vector<std::string> only;
  add_device_options(app, config);
  app.add_option("--only", only, "Beside the ceilings, only the benchmarks whose names contain one of these");
  if (parse(app, words)) run_bench({.runtime = config.runtime, .only = only}, console);
}

struct Command {
  std::string_view name;
  std::string_view arguments;
  std::string_view summary;
  void (*run)(const Words& words, Console& console);
};

constexpr std::array kCommands = {
    Command{"train", "--config FILE [--KEY VALUE]...", "trains; the word 'train' may be left out", train_command},
    Command{"preview", "--config FILE [--KEY VALUE]...", "shows which tokens are trained on", preview_command},
    Command{"eval", "--config FILE [--KEY VALUE]...", "measures loss and perplexity on validation_file", eval_command},
    Command{"generate", "--model DIR --prompt TEXT", "streams a reply", generate_command},
    Command{"export", "--from DIR --to DIR [--dtype DTYPE]", "writes a model to serve; merges LoRA", export_command},
    Command{"selftest", "[--device D]", "checks a device's kernels against a reference", selftest_command},
    Command{"bench", "[--device D]", "measures a device's kernels and training steps", bench_command},
};

std::string overview() {
  std::string text = "Fine-tunes language models in FP8.\n\n";
  for (const Command& command : kCommands)
    text +=
        fmt::format("  fp8train {:<42}{}\n", fmt::format("{} {}", command.name, command.arguments), command.summary);
  return text + "\nEach command has its own --help. To start: fp8train --config configs/tiny.yaml\n";
}

/// Commands are told by the first word alone. As CLI11 subcommands they would also claim an override's value, as in
/// `--output_dir eval`.
void dispatch(const Words& words, Console& console) {
  if (words.empty()) fail<InputError>("nothing to do; try 'fp8train --config configs/tiny.yaml' or 'fp8train --help'");
  const std::string& command = words.front();
  if (command.starts_with('-')) return train_command(words, console);
  std::vector<std::string_view> names;
  for (const Command& known : kCommands) {
    if (command == known.name) return known.run({words.begin() + 1, words.end()}, console);
    names.push_back(known.name);
  }
  if (command.ends_with(".yaml") || command.ends_with(".yml"))
    fail<InputError>("unknown command '{0}'; did you mean '--config {0}'?", command);
  fail<InputError>("unknown command '{}'; the commands are {}", command, fmt::join(names, ", "));
}

struct Exit {
  int status = kExitDone;
  std::string error;  ///< Its only line breaks are the program's own.
};

Exit attempt(const Words& words, Console& console) try {
  dispatch(words, console);
  return {};
} catch (const Stopped&) {
  return {.status = kExitStopped};
} catch (const config::ConfigError& error) {
  return {.status = kExitBadInput, .error = error.what()};
} catch (const InputError& error) {
  return {.status = kExitBadInput, .error = printable(error.what())};
} catch (const DownloadError& error) {
  return {.status = kExitFailed,
          .error = fmt::format("{}; to try fp8train without a network, run: fp8train --config configs/tiny.yaml",
                               printable(error.what()))};
} catch (const std::bad_alloc&) {
  return {.status = kExitFailed, .error = "out of memory"};
} catch (const std::exception& error) {
  return {.status = kExitFailed, .error = printable(error.what())};
}

int run(const Words& words) {
  Console console;
  const Exit exit = attempt(words, console);
  return end_job(exit.status, exit.error, [&](const std::string& error) { console.on_error(error); });
}

}  // namespace
}  // namespace fp8train::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  return fp8train::cli::run({argv + std::min(argc, 1), argv + argc});
}
