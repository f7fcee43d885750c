#include "hub/prompt_format.hpp"

#include "hub/hub.hpp"
#include "io/json.hpp"
#include "models/config.hpp"

namespace fp8train {
namespace {

constexpr const char* kPlainPromptsKey = "fp8train_plain_prompts";
constexpr const char* kTemplateKwargsKey = "fp8train_chat_template_kwargs";

}  // namespace

PromptFormat read_prompt_format(const ModelFiles& files) {
  const auto file = files.find_optional(kGenerationConfigFile);
  if (!file) return {};
  const Json json = read_json(*file);
  const JsonFields fields(json, file->string());
  return {.plain = fields.get_or(kPlainPromptsKey, false),
          .template_kwargs = fields.get_or<std::string>(kTemplateKwargsKey, "")};
}

void record_prompt_format(const PromptFormat& format, Json& generation_config) {
  generation_config.erase(kPlainPromptsKey);
  generation_config.erase(kTemplateKwargsKey);
  if (format.plain) generation_config[kPlainPromptsKey] = true;
  // As text, since a template that prints an object keeps the order of its keys, and this file does not.
  if (!format.template_kwargs.empty()) generation_config[kTemplateKwargsKey] = format.template_kwargs;
}

}  // namespace fp8train
