#include "trainer/inference.hpp"

#include "core/check.hpp"
#include "hub/companion_files.hpp"
#include "trainer/inputs.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::trainer {

Precision precision_of(DType dtype) {
  if (dtype == DType::BF16) return Precision::BF16;
  return dtype == DType::F16 ? Precision::FP16 : Precision::FP32;
}

RunningModel::RunningModel(const Runtime& runtime, std::unique_ptr<CausalLm> model, const EngineOptions& options)
    : device_(runtime.device()), model_(std::move(model)), engine_(runtime, *model_, options) {}

StopReason reply(CausalLm& model, Engine& engine, const Device& device, const Tokenizer& tokenizer,
                 const std::optional<ChatTemplate>& chat, const TextRequest& request) {
  const std::vector<TokenId> prompt =
      chat ? chat->encode_prompt(request.prompt, request.system) : encode_start(tokenizer, request.prompt);
  GenerationOptions options = request.options;
  // Training ends each example with one of these, which need not be among the ids of the model's config.
  for (const std::optional<TokenId> end : {tokenizer.eos_id(), chat ? chat->end_of_turn() : std::nullopt})
    if (end) options.stop_tokens.push_back(*end);
  StreamDecoder decoder(tokenizer, /*starts_text=*/chat.has_value());
  options.on_token = [&](TokenId token) {
    if (request.options.on_token) request.options.on_token(token);
    request.on_text(decoder.push(token));
  };
  const Generation generation = generate(model, engine, device, prompt, options);
  request.on_text(decoder.finish());
  return generation.stop_reason;
}

std::optional<ChatTemplate> prompt_template(Inputs& inputs, PromptMode mode) {
  if (mode == PromptMode::Raw) return std::nullopt;
  const PromptFormat format = read_prompt_format(inputs.files());
  if (format.plain && mode == PromptMode::AsTrained) return std::nullopt;
  const std::optional<ChatTemplate> chat =
      ChatTemplate::find(fetch_chat_template_files(inputs.files()), inputs.tokenizer());
  return chat ? std::optional(chat->with_variables(format.template_kwargs)) : std::nullopt;
}

std::optional<ChatTemplate> template_of_run(Inputs& inputs) {
  if (inputs.trains_on_conversations()) return inputs.used_chat_template();
  return prompt_template(inputs, inputs.trains_on_plain_text() ? PromptMode::Raw : PromptMode::AsTrained);
}

StopReason generate_text(const RunConfig& config, const TextRequest& request, PromptMode mode, Observer& observer) {
  const Runtime runtime = open_runtime(config.runtime, observer);
  Inputs inputs(config, observer);
  const Tokenizer& tokenizer = inputs.tokenizer();
  if (!request.system.empty()) mode = PromptMode::Chat;
  const std::optional<ChatTemplate> chat = prompt_template(inputs, mode);
  if (chat) {
    observer.on_info("answering through the model's chat template; --raw continues plain text");
  } else if (mode == PromptMode::Chat) {
    fail<InputError>("{} needs a chat template, and {} has none", request.system.empty() ? "--chat" : "--system",
                     inputs.files().name());
  } else if (mode == PromptMode::AsTrained && read_prompt_format(inputs.files()).plain) {
    observer.on_info("continuing plain text, as the model was trained; --chat uses its chat template, if it has one");
  }

  const std::unique_ptr<CausalLm> frozen = inputs.frozen_model();
  const EngineOptions options = {.precision = precision_of(frozen->config().dtype)};
  Engine engine(runtime, *frozen, options);
  return reply(*frozen, engine, runtime.device(), tokenizer, chat, request);
}

}  // namespace fp8train::trainer
