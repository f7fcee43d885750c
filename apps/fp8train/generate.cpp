// fp8train generate.

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "apps/fp8train/commands.hpp"
#include "core/printable.hpp"
#include "trainer/inference.hpp"

namespace fp8train::cli {
namespace {

void run_generate(const RunConfig& config, trainer::TextRequest request, trainer::PromptMode mode, Console& console) {
  request.on_text = [&](std::string_view text) {
    console.clear_live_line();
    print(printable(text, LineBreaks::Keep));
  };
  const StopReason reason = trainer::generate_text(config, request, mode, console);
  print("\n");
  if (reason == StopReason::MaxNewTokens) console.on_info("stopped at --max-new-tokens");
  if (reason == StopReason::PositionLimit) console.on_info("stopped at the model's last position");
}

}  // namespace

int generate_command(const Words& words, Console& console) {
  namespace field = config::field;
  CLI::App app("Streams a model's reply to a prompt.", "fp8train generate");
  RunConfig config;
  trainer::TextRequest request;
  GenerationOptions& options = request.options;
  bool raw = false;
  bool chat = false;
  add_field(app, "--model", field::folder_or_name(config.model_name_or_path), "A model's folder or hub name")
      ->required();
  app.add_option("--prompt", request.prompt, "The user's message, or the text to continue")->required()->type_name("");
  CLI::Option* system = app.add_option("--system", request.system, "A system message before it")->type_name("");
  CLI::Option* as_chat = app.add_flag("--chat", chat, "Use the model's chat template, even if it was trained without");
  app.add_flag("--raw", raw, "Continue the prompt without the model's chat template")->excludes(system, as_chat);
  add_field(app, "--max-new-tokens", field::integer(options.max_new_tokens, 1), "The longest reply");
  add_field(app, "--temperature", field::number(options.temperature, {}), "0 always takes the likeliest token");
  add_field(app, "--top-p", field::number(options.top_p, {.max = 1, .excludes_min = true}),
            "Sample among the likeliest tokens that have this much probability");
  add_field(app, "--seed", field::integer(options.seed), "Of the sampling");
  add_device_options(app, config);
  if (!parse(app, words)) return kExitDone;
  for (const char* name : {"--top-p", "--seed"}) {
    if (options.temperature == 0 && app.count(name) > 0)
      console.on_warning(fmt::format("{} has no effect: --temperature is 0, so nothing is sampled", name));
  }
  run_generate(config, request,
               raw    ? trainer::PromptMode::Raw
               : chat ? trainer::PromptMode::Chat
                      : trainer::PromptMode::AsTrained,
               console);
  return kExitDone;
}

}  // namespace fp8train::cli
