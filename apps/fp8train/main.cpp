// The command line: which command, and the exit status.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <optional>

#include "apps/fp8train/commands.hpp"
#include "comm/job.hpp"
#include "config/errors.hpp"
#include "core/check.hpp"
#include "core/printable.hpp"

namespace fp8train::cli {
namespace {

constexpr int kExitFailed = 1;
constexpr int kExitBadInput = 2;

struct Command {
  std::string_view name;
  std::string_view arguments;
  std::string_view summary;
  int (*run)(const Words& words, Console& console);
};

constexpr std::array kCommands = {
    Command{"train", "--config FILE [--KEY VALUE]...", "trains; the word 'train' may be left out", train_command},
    Command{"preview", "--config FILE [--KEY VALUE]...", "shows which tokens are trained on", preview_command},
    Command{"eval", "--config FILE [--KEY VALUE]...", "measures loss and perplexity on validation_file", eval_command},
    Command{"generate", "--model DIR --prompt TEXT", "streams a reply; --input FILE answers many", generate_command},
    Command{"chat", "--model DIR", "holds a conversation", chat_command},
    Command{"export", "--from DIR --to DIR [--dtype DTYPE]", "writes a model to serve; merges LoRA", export_command},
    Command{"selftest", "[--device D]", "checks a device's kernels against a reference", selftest_command},
    Command{"bench", "[--device D]", "measures a device's kernels and training steps", bench_command},
};

/// Commands are identified by the first word alone. As CLI11 subcommands they would also claim an override's value, as
/// in
/// `--output_dir eval`.
int dispatch(const Words& words, Console& console) {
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
  return {.status = dispatch(words, console)};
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

std::string overview() {
  std::string text = "Fine-tunes language models in FP8.\n\n";
  for (const Command& command : kCommands)
    text +=
        fmt::format("  fp8train {:<44}{}\n", fmt::format("{} {}", command.name, command.arguments), command.summary);
  return text + "\nEach command has its own --help. To start: fp8train --config configs/tiny.yaml\n";
}

}  // namespace fp8train::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  return fp8train::cli::run({argv + std::min(argc, 1), argv + argc});
}
