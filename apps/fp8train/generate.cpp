// fp8train generate and fp8train chat.

#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <iostream>

#include "apps/fp8train/commands.hpp"
#include "apps/fp8train/signals.hpp"
#include "core/check.hpp"
#include "core/printable.hpp"
#include "io/ascii.hpp"
#include "trainer/format.hpp"
#include "trainer/replies.hpp"

namespace fp8train::cli {
namespace {

/// A command that asks a model, with the options that say which and how.
class AskingCommand : public CLI::App {
 public:
  AskingCommand(const std::string& description, const std::string& name, const GenerationOptions& defaults)
      : CLI::App(description, name), options(defaults) {
    namespace field = config::field;
    add_field(*this, "--model", field::folder_or_name(run_config.model_name_or_path),
              "A model's folder or hub name, an adapter's folder, or a checkpoint")
        ->required();
    CLI::Option* with_system = add_option("--system", system, "A system message")->type_name("");
    CLI::Option* as_chat = add_flag("--chat", chat_, "Use the model's chat template, even if it was trained without");
    add_flag("--raw", raw_, "Continue the prompt without the model's chat template")->excludes(with_system, as_chat);
    add_field(*this, "--max-new-tokens", field::integer(options.max_new_tokens, 1), "The longest reply");
    add_field(*this, "--temperature", field::number(options.temperature, {}), "0 always takes the likeliest token");
    add_field(*this, "--top-p", field::number(options.top_p, {.max = 1, .excludes_min = true}),
              "Sample among the likeliest tokens that have this much probability");
    add_field(*this, "--seed", field::integer(options.seed), "Of the sampling");
    add_device_options(*this, run_config);
  }

  /// Call it once the words are parsed.
  trainer::ServedModel load_model(Console& console) const {
    for (const char* name : {"--top-p", "--seed"}) {
      if (options.temperature == 0 && count(name) > 0)
        console.on_warning(fmt::format("{} has no effect: --temperature is 0, so nothing is sampled", name));
    }
    using enum trainer::PromptMode;
    if (!system.empty()) return {run_config, Chat, "--system", console};
    return {run_config, raw_ ? Raw : chat_ ? Chat : AsTrained, "--chat", console};
  }

  RunConfig run_config;
  GenerationOptions options;
  std::string system;

 private:
  bool raw_ = false;
  bool chat_ = false;
};

std::function<void(std::string_view)> reply_printer(Console& console) {
  return [&console](std::string_view text) {
    console.clear_live_line();
    print(printable(text, LineBreaks::Keep));
  };
}

void end_reply(std::optional<StopReason> reason, Console& console) {
  print("\n");
  if (reason == StopReason::MaxNewTokens) console.on_info("stopped at --max-new-tokens");
  if (reason == StopReason::PositionLimit) console.on_info("stopped at the model's last position");
}

void answer_prompt(const AskingCommand& command, const std::string& prompt, Console& console) {
  trainer::ServedModel model = command.load_model(console);
  data::Question question;
  question.add_message("user", prompt);
  question.add_default_system(command.system);
  Generator generator = model.generator(1);
  generator.add(model.request(model.encode(question), command.options, reply_printer(console),
                              [&](const Generation& generation) { end_reply(generation.stop_reason, console); }));
  generator.finish();
}

/// JSON lets some characters stand that steer a terminal. printable() escapes all but DEL in a way that is JSON too.
std::string json_line(const OrderedJson& row) {
  std::string line = row.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
  for (std::size_t at = 0; (at = line.find('\x7f', at)) != std::string::npos;) line.replace(at, 1, "\\u007f");
  return printable(line) + '\n';
}

void answer_file(const AskingCommand& command, const std::filesystem::path& file, trainer::RowsRequest request,
                 Console& console) {
  trainer::RowSource rows(file, command.run_config, console);
  trainer::ServedModel model = command.load_model(console);
  std::int64_t printed = 0;
  request.system = command.system;
  request.options = command.options;
  request.on_row = [&](const OrderedJson& row) {
    console.clear_live_line();
    print(json_line(row));
    console.on_count(fmt::format("{} done", trainer::counted(++printed, "row")));
  };
  const auto start = std::chrono::steady_clock::now();
  const trainer::ReplyCounts counts = trainer::answer_rows(model, rows, request, console);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  if (printed == 0) fail<InputError>("{} has no rows", rows.name());
  console.on_info(fmt::format("answered {} with {} in {:.2f} s", trainer::counted(counts.answered, "row"),
                              trainer::counted(counts.tokens, "token"), time.count()));
  if (counts.cut_short > 0)
    console.on_info(
        fmt::format("{} of them stopped at --max-new-tokens or the model's last position", counts.cut_short));
  if (counts.compared > 0)
    console.on_info(fmt::format("exact matches: {} of {} ({:.1f}%)", counts.matches, counts.compared,
                                100.0 * static_cast<double>(counts.matches) / static_cast<double>(counts.compared)));
  if (counts.compared == 0 && counts.answered > 0)
    console.on_info(
        "no reply was compared, since no row ends in an answer that is text; --completion-column and --prompt-column "
        "can name the keys");
  if (counts.failed > 0)
    fail<InputError>("{} of {} could not be asked; each has an 'error' that says why", counts.failed,
                     trainer::counted(printed, "row"));
}

/// Linux's terminals drop what is typed into a line beyond this.
constexpr std::size_t kTerminalLineBytes = 4095;

/// Ctrl-C has the terminal discard the line, and so starts a new one.
void wait_at_prompt() {
  std::cerr << "> ";
  while (!wait_for_input()) std::cerr << "\n> ";
}

}  // namespace

int generate_command(const Words& words, Console& console) {
  namespace field = config::field;
  AskingCommand command("Streams a model's reply to a prompt, or answers each row of a file.", "fp8train generate", {});
  RunConfig& run_config = command.run_config;
  std::string prompt;
  std::filesystem::path file;
  trainer::RowsRequest request;
  CLI::Option* one = command.add_option("--prompt", prompt, "The user's message, or the text to continue");
  CLI::Option* many = add_field(command, "--input", field::path_as_written(file),
                                "One file of rows as in training, or of a prompt on each line; - is standard input");
  one->type_name("")->excludes(many);
  const auto add_row_option = [&](const std::string& name, const config::Field& value, const std::string& help) {
    add_field(command, name, value, help)->needs(many);
  };
  add_row_option("--batch-size", field::integer(request.batch_size, 1), "The most rows at once, if memory allows");
  add_row_option("--prompt-column", field::nullable(run_config.prompt_column, field::text), "The key that is asked");
  add_row_option("--completion-column", field::nullable(run_config.completion_column, field::text),
                 "The key that holds the answer");
  add_row_option("--encoding", field::nullable(run_config.encoding, field::encoding_name), "Of the file, if not UTF-8");
  if (!parse(command, words)) return kExitDone;
  if (many->count() > 0) {
    answer_file(command, file, request, console);
  } else if (one->count() > 0) {
    answer_prompt(command, prompt, console);
  } else {
    fail<InputError>("command line: --prompt or --input is required; see 'fp8train generate --help'");
  }
  return kExitDone;
}

int chat_command(const Words& words, Console& console) {
  AskingCommand command("Holds a conversation. Each line is a message.", "fp8train chat", {.max_new_tokens = 1024});
  if (!parse(command, words)) return kExitDone;
  trainer::ServedModel model = command.load_model(console);
  if (!model.chats()) console.on_info("without a chat template, each line is continued by itself");
  trainer::Dialogue dialogue(model, command.system, command.options, console);
  const bool is_typed = isatty(STDIN_FILENO) != 0;
  if (is_typed) {
    catch_interrupts();
    console.on_info("Ctrl-C ends a reply, and Ctrl-D the conversation");
  }

  std::int64_t unanswered = 0;
  for (std::string line;;) {
    if (is_typed) wait_at_prompt();
    if (!std::getline(std::cin, line)) break;
    if (is_typed && line.size() == kTerminalLineBytes) {
      console.on_warning(
          fmt::format("the terminal cuts a line at {} bytes, so this one is not asked; pipe it in, or use 'fp8train "
                      "generate --prompt'",
                      kTerminalLineBytes));
      continue;
    }
    if (line.ends_with('\r')) line.pop_back();
    if (ascii::trim(line).empty()) continue;
    take_interrupt();  // One at the prompt has only cleared the line.
    try {
      end_reply(dialogue.say(line, reply_printer(console), take_interrupt), console);
    } catch (const InputError& error) {
      console.on_warning(error.what());
      ++unanswered;
    }
  }
  if (is_typed) {
    std::cerr << '\n';
  } else if (unanswered > 0) {
    fail<InputError>("{} could not be asked", trainer::counted(unanswered, "message"));
  }
  return kExitDone;
}

}  // namespace fp8train::cli
