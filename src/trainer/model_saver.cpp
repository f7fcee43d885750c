#include "trainer/model_saver.hpp"

#include "core/check.hpp"
#include "core/range_error.hpp"

namespace fp8train::job {

ModelSaver::ModelSaver(const Config& config, Inputs& inputs, const CausalLm& model, Observer& observer)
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

}  // namespace fp8train::job
