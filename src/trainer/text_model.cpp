#include "trainer/text_model.hpp"
#include "core/check.hpp"
#include "core/range_error.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::trainer {

ModelSaver::ModelSaver(const RunConfig& config, Inputs& inputs, const CausalLm& model, Observer& observer)
    : config_(config),
      model_(model),
      observer_(observer),
      dtype_(config.save_dtype.value_or(config.lora_r > 0 ? DType::F32 : model.config().dtype)),
      source_(model, inputs.files()) {
  note_data(inputs);
}

void ModelSaver::note_data(Inputs& inputs) {
  of_data_ = {};
  if (const std::optional<ChatTemplate>& chat = inputs.used_chat_template()) {
    of_data_.chat_template = chat->source();
    if (const std::optional<TokenId> end = chat->end_of_turn()) of_data_.stop_tokens.push_back(*end);
  }
  if (!inputs.trains_on_text()) return;  // Rows of ids do not say how they were made.
  of_data_.prompt_format = inputs.trains_on_conversations()
                               ? PromptFormat{.template_kwargs = config_.chat_template_kwargs}
                               : PromptFormat{.plain = true};
  // Texts and completions end in the tokenizer's EOS, whatever the model's config says.
  if (const std::optional<TokenId> eos = inputs.tokenizer().eos_id()) of_data_.stop_tokens.push_back(*eos);
}

void ModelSaver::save(const Runtime& runtime, const Engine& engine, const std::filesystem::path& folder) {
  const auto write = [&](DType dtype) {
    ExportOptions chosen = options(folder);
    chosen.dtype = dtype;
    export_model(runtime, model_, engine, source_, chosen);
    dtype_ = dtype;
    observer_.on_info(fmt::format("saved the {} in {} to {}", config_.lora_r > 0 ? "adapter" : "model",
                                  to_string(dtype), chosen.folder.string()));
  };
  try {
    write(dtype_);
  } catch (const RangeError& error) {
    // Training can carry a weight beyond FP16's range, which must not cost the model.
    observer_.on_warning(fmt::format("{}; trying fp32 instead", error.what()));
    write(DType::F32);
  }
}

ExportOptions ModelSaver::options(const std::filesystem::path& folder) const {
  ExportOptions result = of_data_;
  result.folder = std::filesystem::absolute(folder);
  result.dtype = dtype_;
  result.on_progress = [this](auto done, auto total) { observer_.on_progress("saving", done, total); };
  result.on_warning = [this](const std::string& message) { observer_.on_warning(message); };
  return result;
}

namespace {

/// The one that generate will use on the saved model. Rows of ids leave a model's format as it was.
std::optional<ChatTemplate> template_of_run(Inputs& inputs) {
  if (inputs.trains_on_conversations()) return inputs.used_chat_template();
  return template_to_ask_with(inputs, inputs.trains_on_plain_text() ? Asking::Raw : Asking::AsTrained);
}

}  // namespace

void SampleAnswers::answer(RunningModel& model, Inputs& inputs) {
  const std::vector<std::string>& prompts = config_.sample_prompts;
  if (prompts.empty()) return;
  std::string problem;
  {
    const Engine::Evaluation evaluation(model.engine());  // The other ranks wait at its end, and lend their weights.
    for (std::size_t index = 0; runtime_.rank() == 0 && index < prompts.size() && problem.empty(); ++index) {
      try {
        if (samples_.empty()) chat_ = template_of_run(inputs);
        Answer reply = answer_prompt(index, model, inputs);
        if (index < samples_.size()) {
          samples_[index].after = std::move(reply);
        } else {
          samples_.push_back({.prompt = prompts[index], .before = std::move(reply)});
        }
      } catch (const InputError& error) {
        problem = fmt::format("{}, item {}: {}", config_.where("sample_prompts"), index + 1, error.what());
      }
    }
  }
  on_first_rank(runtime_, "answering sample_prompts", [&] {
    if (!problem.empty()) throw InputError(problem);
    observer_.on_samples(samples_);
  });
}

Answer SampleAnswers::answer_prompt(std::size_t index, RunningModel& model, Inputs& inputs) const {
  observer_.on_progress("answering sample_prompts", static_cast<std::int64_t>(index),
                        std::ssize(config_.sample_prompts));
  std::string text;
  const StopReason reason = model.reply(inputs.tokenizer(), chat_,
                                        {.prompt = config_.sample_prompts[index],
                                         .options = {.max_new_tokens = config_.sample_max_new_tokens},
                                         .on_text = [&](std::string_view piece) { text += piece; }});
  return {.text = std::move(text), .cut_short = reason != StopReason::EndOfText};
}

}  // namespace fp8train::trainer
