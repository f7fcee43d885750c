#include "text/chat_files.hpp"

#include <utility>

#include "core/check.hpp"
#include "io/file_names.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "text/jinja/limits.hpp"

namespace fp8train::text {
namespace {

constexpr const char* kKey = "chat_template";

/// The key holds one template, or a list of named ones.
std::optional<ChatFiles> find_in_json(const std::filesystem::path& file) {
  if (!is_file(file)) return std::nullopt;
  const Json json = read_json(file);
  const JsonFields fields(json, file.string());
  const Json* value = fields.find(kKey);
  if (value == nullptr) return std::nullopt;

  const std::string where = fmt::format("{}: '{}'", file.string(), kKey);
  if (!value->is_array()) {
    auto source = fields.get<std::string>(kKey);
    if (source.empty()) return std::nullopt;
    return ChatFiles{.usual = {std::move(source), where}, .for_tools = {}};
  }
  std::optional<TemplateText> usual;
  std::optional<TemplateText> for_tools;
  for (const Json& item : *value) {
    const JsonFields named(item, where);
    const auto name = named.get<std::string>("name");
    if (name != "default" && name != "tool_use") continue;
    std::optional<TemplateText>& text = name == "default" ? usual : for_tools;
    text = TemplateText{named.get<std::string>("template"), fmt::format("{} {}", where, name)};
  }
  if (!usual) fields.reject(kKey, "lists no template named \"default\"; choose one with chat_template_path");
  return ChatFiles{*std::move(usual), std::move(for_tools)};
}

}  // namespace

TemplateText read_template_file(const std::filesystem::path& file) {
  return {read_file(file, jinja::kMaxSourceBytes), file.string()};
}

std::optional<ChatFiles> find_chat_files(const std::filesystem::path& folder) {
  if (is_file(folder / kChatTemplateFile)) {
    ChatFiles files{.usual = read_template_file(folder / kChatTemplateFile), .for_tools = {}};
    if (is_file(folder / kToolTemplateFile)) files.for_tools = read_template_file(folder / kToolTemplateFile);
    return files;
  }
  if (auto files = find_in_json(folder / kTokenizerConfigFile)) return files;
  return find_in_json(folder / kChatTemplateJsonFile);
}

}  // namespace fp8train::text
