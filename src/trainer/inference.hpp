// Text from a model.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "data/question.hpp"
#include "fp8train/engine.hpp"
#include "fp8train/examples.hpp"
#include "generate/generate.hpp"
#include "text/chat/template.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "trainer/observer.hpp"

namespace fp8train::trainer {

class Inputs;

struct TextRequest {
  std::string prompt;
  GenerationOptions options;
  std::function<void(std::string_view)> on_text;  ///< Gets the reply in complete characters, as they come.
};

inline TokenBatch view_of(const Batch& batch) {
  return {.tokens = batch.input_ids,
          .labels = batch.labels,
          .lengths = batch.lengths,
          .first_example = batch.first_example};
}

/// The precision that computes in a dtype of 16 or 32 bits.
Precision precision_of(DType dtype);

/// A model with the Engine that holds its weights.
class RunningModel {
 public:
  RunningModel(const Runtime& runtime, std::unique_ptr<CausalLm> model, const EngineOptions& options);

  const CausalLm& model() const { return *model_; }
  CausalLm& model() { return *model_; }
  const Device& device() const { return device_; }
  Engine& engine() { return engine_; }

 private:
  Device device_;
  std::unique_ptr<CausalLm> model_;
  Engine engine_;
};

/// With `chat` the prompt is a user's turn. Without, it is text to be continued.
std::vector<TokenId> encode_prompt(const Tokenizer& tokenizer, const std::optional<ChatTemplate>& chat,
                                   const std::string& prompt);

/// To such a prompt.
StopReason reply(CausalLm& model, Engine& engine, const Device& device, const Tokenizer& tokenizer,
                 const std::optional<ChatTemplate>& chat, const TextRequest& request);

/// How a prompt is put to a model.
enum class PromptMode : std::uint8_t { AsTrained, Raw, Chat };

/// The model's own chat template, with the variables that it was trained with, or nothing if it is to continue text.
std::optional<ChatTemplate> prompt_template(Inputs& inputs, PromptMode mode);

/// The one that `generate` will use on the model that a run saves. Rows of ids leave a model's format as it was.
std::optional<ChatTemplate> template_of_run(Inputs& inputs);

struct Prompt {
  std::vector<TokenId> ids;
  bool is_chat = false;  ///< Whether the reply is an assistant's turn, and not the rest of a text.
};

/// The config's model or checkpoint, ready to be asked. It computes in the dtype of the weights' file, never in FP8.
class ServedModel {
 public:
  /// Says how it will ask. `option` is what chose PromptMode::Chat, for the error if the model has no template.
  ServedModel(const RunConfig& config, PromptMode mode, std::string_view option, Observer& observer);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  std::int64_t max_positions() const { return running_->model().config().max_positions; }
  /// Whether a lone prompt goes through the chat template. Any longer conversation must.
  bool chats() const { return chats_; }

  /// Throws InputError.
  Prompt encode(const data::Question& question) const;
  /// `on_text` gets the reply in complete characters, as they come.
  GenerationRequest request(Prompt prompt, GenerationOptions options, std::function<void(std::string_view)> on_text,
                            std::function<void(const Generation&)> on_done) const;
  /// For at most that many sequences at once, and fewer if memory is short.
  Generator generator(std::int64_t sequences);

 private:
  Runtime runtime_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_;
  bool chats_ = false;
  std::vector<TokenId> eos_ids_;
  std::optional<RunningModel> running_;
};

}  // namespace fp8train::trainer
