// The small files that travel with a model's weights: the tokenizer's, the chat template and generation_config.json.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>

#include "hub/export.hpp"
#include "io/file_names.hpp"

namespace fp8train {

inline constexpr std::array<std::string_view, 10> kTokenizerFiles = {
    "tokenizer.json", kTokenizerConfigFile, "special_tokens_map.json", "added_tokens.json",   "vocab.json",
    "merges.txt",     "tokenizer.model",    kChatTemplateFile,         kChatTemplateJsonFile, kToolTemplateFile};

/// Fetches whichever of kTokenizerFiles a model has, and returns their folder. Throws InputError if there are none.
std::filesystem::path fetch_tokenizer_files(const ModelFiles& files);
/// The same for one who will use the model's chat template, and so must know for certain whether it has one.
std::filesystem::path fetch_chat_template_files(const ModelFiles& files);

/// Those that `source` has, as they are. Throws InputError for a link to some other file outside its folder.
SmallFiles read_companion_files(const ModelFiles& source);

/// Puts the options' template, stop tokens and prompt format into `files`, and adds a generation_config.json if there
/// is none.
SmallFiles companion_files_for(const ModelConfig& config, SmallFiles files, const ExportOptions& options);

/// The object in one of the files; empty if that is absent. Throws InputError for anything else.
nlohmann::json parse_object(const SmallFiles& files, std::string_view name);

/// A JSON file's text, laid out as transformers does.
std::string json_file_text(const nlohmann::json& json);

/// The files of an export under names that a checkpoint takes, and back. The second passes over other attachments.
Attachments to_attachments(const SmallFiles& files);
SmallFiles from_attachments(const Attachments& attachments);

}  // namespace fp8train
