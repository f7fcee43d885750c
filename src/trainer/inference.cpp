#include "trainer/inference.hpp"

#include <utility>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "hub/companion_files.hpp"
#include "trainer/inputs.hpp"
#include "trainer/memory/room.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::trainer {
namespace {

/// `chat` is the template that made the prompt, or null.
GenerationRequest request_for_text(std::vector<TokenId> prompt, const Tokenizer& tokenizer, const ChatTemplate* chat,
                                   GenerationOptions options, std::function<void(std::string_view)> on_text,
                                   std::function<void(const Generation&)> on_done) {
  // Training ends each example with one of these, which need not be among the ids of the model's config.
  for (const std::optional<TokenId> end : {tokenizer.eos_id(), chat != nullptr ? chat->end_of_turn() : std::nullopt})
    if (end) options.stop_tokens.push_back(*end);
  const auto decoder = std::make_shared<StreamDecoder>(tokenizer, /*starts_text=*/chat != nullptr);
  options.on_token = [decoder, on_text, on_token = std::move(options.on_token)](TokenId token) {
    if (on_token) on_token(token);
    on_text(decoder->push(token));
  };
  return {
      .prompt = std::move(prompt),
      .options = std::move(options),
      .on_done = [decoder, on_text = std::move(on_text), on_done = std::move(on_done)](const Generation& generation) {
        on_text(decoder->finish());
        on_done(generation);
      }};
}

}  // namespace

Precision precision_of(DType dtype) {
  if (dtype == DType::BF16) return Precision::BF16;
  return dtype == DType::F16 ? Precision::FP16 : Precision::FP32;
}

RunningModel::RunningModel(const Runtime& runtime, std::unique_ptr<CausalLm> model, const EngineOptions& options)
    : device_(runtime.device()), model_(std::move(model)), engine_(runtime, *model_, options) {}

std::vector<TokenId> encode_prompt(const Tokenizer& tokenizer, const std::optional<ChatTemplate>& chat,
                                   const std::string& prompt) {
  return chat ? chat->encode_prompt(prompt) : encode_start(tokenizer, prompt);
}

StopReason reply(CausalLm& model, Engine& engine, const Device& device, const Tokenizer& tokenizer,
                 const std::optional<ChatTemplate>& chat, const TextRequest& request) {
  StopReason reason = StopReason::MaxNewTokens;
  Generator generator(model, engine, device);
  generator.add(request_for_text(encode_prompt(tokenizer, chat, request.prompt), tokenizer, chat ? &*chat : nullptr,
                                 request.options, request.on_text,
                                 [&](const Generation& generation) { reason = generation.stop_reason; }));
  generator.finish();
  return reason;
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
  return prompt_template(inputs, inputs.teaches_plain_prompts() ? PromptMode::Raw : PromptMode::AsTrained);
}

ServedModel::ServedModel(const RunConfig& config, PromptMode mode, std::string_view option, Observer& observer)
    : runtime_(open_runtime(config.runtime, observer)) {
  Inputs inputs(config, observer, {}, ModelUse::Run);
  tokenizer_ = inputs.tokenizer();
  eos_ids_ = inputs.model_config().eos_token_ids;
  if (mode != PromptMode::Raw) chat_ = prompt_template(inputs, PromptMode::Chat);
  const bool is_plain = mode == PromptMode::AsTrained && read_prompt_format(inputs.files()).plain;
  chats_ = chat_ && !is_plain;
  if (chats_) {
    observer.on_info("answering through the model's chat template; --raw continues plain text");
  } else if (mode == PromptMode::Chat) {
    fail<InputError>("{} needs a chat template, and {} has none", option, config.model_name_or_path);
  } else if (is_plain) {
    observer.on_info("continuing plain text, as the model was trained; --chat uses its chat template, if it has one");
  }

  std::unique_ptr<CausalLm> frozen = inputs.frozen_model();
  const EngineOptions options = {.precision = precision_of(frozen->config().dtype)};
  running_.emplace(runtime_, std::move(frozen), options);
}

Prompt ServedModel::encode(const data::Question& question) const {
  if (question.messages.empty()) return {.ids = question.ids};
  if (const std::optional<std::string> text = question.plain_prompt(); text && !chats_)
    return {.ids = encode_start(tokenizer(), *text)};
  if (!chat_)
    fail<InputError>(
        "a conversation needs a chat template, but the model has none or --raw is set; give a single prompt instead");
  return {.ids = question.encode(*chat_), .is_chat = true};
}

GenerationRequest ServedModel::request(Prompt prompt, GenerationOptions options,
                                       std::function<void(std::string_view)> on_text,
                                       std::function<void(const Generation&)> on_done) const {
  // A checkpoint's model knows only those of its config.json.
  options.stop_tokens.insert(options.stop_tokens.end(), eos_ids_.begin(), eos_ids_.end());
  return request_for_text(std::move(prompt.ids), tokenizer(), prompt.is_chat ? &*chat_ : nullptr, std::move(options),
                          std::move(on_text), std::move(on_done));
}

Generator ServedModel::generator(std::int64_t sequences) {
  const Device& device = running_->device();
  BatchLimits limits{.sequences = sequences};
  // Half of what the weights leave. The rest is for activations, gaps in the pool and other programs.
  if (const auto memory = device_memory(device.name() != "cpu", runtime_.world_size()))
    limits.bytes = (*memory - backend_of(device).pool().stats().used_bytes) / 2;
  return {running_->model(), running_->engine(), device, limits};
}

}  // namespace fp8train::trainer
