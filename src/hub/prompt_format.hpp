// How a run put its prompts to the model, so that the model is asked in the same way later. It is kept in
// generation_config.json, which travels through checkpoints, merges and exports.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace fp8train {

class ModelFiles;

/// By default, the model's chat template if it has one.
struct PromptFormat {
  bool plain = false;           ///< Text to be continued, even if the model has a chat template.
  std::string template_kwargs;  ///< The template's variables, as the text of a JSON object. Empty if there are none.
};

/// Throws InputError for a record that cannot be read.
PromptFormat read_prompt_format(const ModelFiles& files);

/// Replaces any earlier record. The default format needs none.
void record_prompt_format(const PromptFormat& format, nlohmann::json& generation_config);

}  // namespace fp8train
