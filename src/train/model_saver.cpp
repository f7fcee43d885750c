#include "train/model_saver.hpp"

#include "core/check.hpp"
#include "core/range_error.hpp"

namespace fp8train::job {

ModelSaver::ModelSaver(const Config& config, Inputs& inputs, const CausalLm& model, Observer& observer)
    : config_(config),
      inputs_(inputs),
      model_(model),
      observer_(observer),
      dtype_(config.save_dtype.value_or(config.lora_r > 0 ? DType::F32 : model.config().dtype)) {
  fetch_companion_files(inputs.files());
}

void ModelSaver::save(const Runtime& runtime, const Engine& engine, const std::filesystem::path& folder) {
  const auto write = [&](DType dtype) {
    ExportOptions chosen = options(folder);
    chosen.dtype = dtype;
    export_model(runtime, model_, engine, inputs_.files(), chosen);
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
  ExportOptions result = {
      .folder = std::filesystem::absolute(folder),
      .dtype = dtype_,
      .on_progress = [this](auto done, auto total) { observer_.on_progress("saving", done, total); },
      .on_warning = [this](const std::string& message) { observer_.on_warning(message); }};
  if (const std::optional<ChatTemplate>& chat = inputs_.used_chat_template()) {
    result.chat_template = chat->source();
    if (const std::optional<TokenId> end = chat->end_of_turn()) result.stop_tokens.push_back(*end);
  }
  // Texts and completions end in the tokenizer's EOS, whatever the model's config says.
  if (const auto eos = inputs_.trains_on_text() ? inputs_.tokenizer().eos_id() : std::nullopt)
    result.stop_tokens.push_back(*eos);
  return result;
}

}  // namespace fp8train::job
