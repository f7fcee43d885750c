// Where a model's folder keeps its chat templates.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fp8train::text {

struct TemplateText {
  std::string source;
  /// What errors call it.
  std::string name;
};

struct ChatFiles {
  TemplateText usual;
  /// Takes the place of the usual one in conversations with tools.
  std::optional<TemplateText> for_tools;
};

std::optional<ChatFiles> find_chat_files(const std::filesystem::path& folder);
TemplateText read_template_file(const std::filesystem::path& file);

}  // namespace fp8train::text
