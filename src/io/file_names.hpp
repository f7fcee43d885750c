// What Hugging Face calls the files of a model's folder, where several layers need the name.
#pragma once

#include <string_view>

namespace fp8train {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr std::string_view kPickledWeightsFile = "pytorch_model.bin";
inline constexpr std::string_view kPickledWeightsIndexFile = "pytorch_model.bin.index.json";

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

inline constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";
inline constexpr std::string_view kChatTemplateFile = "chat_template.jinja";
inline constexpr std::string_view kChatTemplateJsonFile = "chat_template.json";
inline constexpr std::string_view kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

/// Ours: within a model's folder, the files of a save that has not finished.
inline constexpr std::string_view kPendingExportFolder = ".export.incomplete";

}  // namespace fp8train
