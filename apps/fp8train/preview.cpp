// fp8train preview.

#include <fmt/core.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "apps/fp8train/commands.hpp"
#include "core/check.hpp"
#include "core/printable.hpp"
#include "trainer/inputs.hpp"

namespace fp8train::cli {
namespace {

/// The tokens with a bar between each two. Those that share a character show as one.
std::string join_tokens(std::span<const TokenId> ids, const std::optional<Tokenizer>& tokenizer) {
  std::string text;
  const auto add = [&text](const std::string& piece) {
    if (!piece.empty()) text += printable(piece) + '|';
  };
  if (tokenizer) {
    StreamDecoder decoder(*tokenizer);
    for (const TokenId id : ids) add(decoder.push(id));
    add(decoder.finish());
  } else {
    for (const TokenId id : ids) add(std::to_string(id));
  }
  return '|' + text;
}

/// An example as lines of tokens, each line either context or trained on. Without a tokenizer the tokens are ids.
std::string preview_of(const Example& example, const std::optional<Tokenizer>& tokenizer) {
  // Nothing comes before the first token, so it is never a target.
  const auto is_target = [&](std::size_t index) { return index > 0 && example.labels[index] != kIgnoreLabel; };
  std::string text;
  for (std::size_t begin = 0, end = 0; begin < example.input_ids.size(); begin = end) {
    while (end < example.input_ids.size() && is_target(end) == is_target(begin)) ++end;
    const std::span ids = is_target(begin) ? example.labels : example.input_ids;
    text += fmt::format("  {} {}\n", is_target(begin) ? "trained" : "context",
                        join_tokens(ids.subspan(begin, end - begin), tokenizer));
  }
  return text;
}

}  // namespace

int preview_command(const Words& words, Console& console) {
  ConfigCommand app("Shows the tokens of train_file, and which are trained on. Loads no weights.", "fp8train preview");
  std::int64_t max_rows = 5;
  bool json = false;
  add_field(app, "--rows", config::field::integer(max_rows, 0), "Examples to show, in file order; 0 is all");
  app.add_flag("--json", json, "Print input_ids and labels, an example a line");
  if (!parse(app, words)) return kExitDone;

  const RunConfig config = app.read_config();
  if (!config.task.is_language_model)
    fail<InputError>("preview shows a text's tokens, and task {} has only {}", config.task.name, config.task.unit);
  trainer::require_files(config, trainer::Split::Train);
  trainer::Inputs inputs(config, console);
  const LoadedDataset data = inputs.dataset(trainer::Split::Train);
  const Dataset examples = data.examples.unpacked();
  const auto tokenizer = data.used_tokenizer() && !json ? std::optional(inputs.tokenizer()) : std::nullopt;
  if (config.task.reads_pairs) max_rows *= 2;
  const std::int64_t rows = max_rows == 0 ? examples.size() : std::min(max_rows, examples.size());
  console.on_info(fmt::format("showing {} of {} {}, which have {} tokens in all", rows, examples.size(),
                              config.task.reads_pairs ? "answers" : "examples", examples.tokens()));
  for (std::int64_t row = 0; row < rows; ++row) {
    const Example example = examples.example(row);
    if (json) {
      print(fmt::format(R"({{"input_ids": [{}], "labels": [{}]}})", fmt::join(example.input_ids, ", "),
                        fmt::join(example.labels, ", ")) +
            '\n');
    } else {
      const std::string name = config.task.reads_pairs
                                   ? fmt::format("pair {}, {}", row / 2 + 1, row % 2 == 0 ? "chosen" : "rejected")
                                   : fmt::format("example {}", row + 1);
      print(fmt::format("{}: {} tokens, {} trained on\n{}", name, example.input_ids.size(), example.targets(),
                        preview_of(example, tokenizer)));
    }
  }
  return kExitDone;
}

}  // namespace fp8train::cli
