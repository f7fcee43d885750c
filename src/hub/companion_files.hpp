// The small files beside a model's weights: the tokenizer's, the chat template and generation_config.json.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "fp8train/engine.hpp"
#include "hub/hub.hpp"
#include "models/config.hpp"
#include "text/chat/template.hpp"

namespace fp8train {

struct ExportOptions;

/// Contents by name in a model's folder.
using SmallFiles = std::map<std::string, std::string, std::less<>>;

inline constexpr std::array<std::string_view, 10> kTokenizerFiles = {
    "tokenizer.json", kTokenizerConfigFile, "special_tokens_map.json", "added_tokens.json",   "vocab.json",
    "merges.txt",     "tokenizer.model",    kChatTemplateFile,         kChatTemplateJsonFile, kToolTemplateFile};

/// How a model with towers turns images and sound into their input.
inline constexpr std::array<std::string_view, 3> kProcessorFiles = {"processor_config.json", "preprocessor_config.json",
                                                                    "video_preprocessor_config.json"};

/// Fetches whichever of kTokenizerFiles a model has, and returns their folder. Throws InputError if there are none.
std::filesystem::path fetch_tokenizer_files(const ModelFiles& files);
/// The same for one who will use the model's chat template, and so must know for certain whether it has one.
std::filesystem::path fetch_chat_template_files(const ModelFiles& files);

/// Those that `source` has, as they are. Throws InputError for a link to some other file outside its folder.
SmallFiles read_companion_files(const ModelFiles& source, const ModelConfig& model);

/// Puts the options' template, stop tokens and prompt format into `files`, and adds a generation_config.json if there
/// is none.
SmallFiles companion_files_for(const ModelConfig& config, SmallFiles files, const ExportOptions& options);

/// Of tokenizer_config.json: the additional_special_tokens that runs asked for, apart from those that the model came
/// with.
inline constexpr const char* kNewTokensKey = "fp8train_new_tokens";

/// Makes `files` those of `tokenizer`, which was read from them with these additional_special_tokens.
void add_special_tokens(SmallFiles& files, const Tokenizer& tokenizer, const std::vector<std::string>& tokens);

/// The object in one of the files; empty if that is absent. Throws InputError for anything else.
nlohmann::json parse_object(const SmallFiles& files, std::string_view name);

/// A JSON file's text, laid out as transformers does.
std::string json_file_text(const nlohmann::json& json);

/// The files of an export under names that a checkpoint takes, and back. The second passes over other attachments.
Attachments to_attachments(const SmallFiles& files);
SmallFiles from_attachments(const Attachments& attachments);

/// How a run formatted its prompts, so that the model is prompted in the same way later. It is kept in
/// generation_config.json, which checkpoints, merges and exports preserve. By default, the model's chat template is
/// used.
struct PromptFormat {
  bool plain = false;           ///< Text to be continued, even if the model has a chat template.
  std::string template_kwargs;  ///< The template's variables, as the text of a JSON object. Empty if there are none.
};

/// Throws InputError for a record that cannot be read.
PromptFormat read_prompt_format(const ModelFiles& files);

/// Rewrites tokenizer_config.json where the files would otherwise be read as another tokenizer:
///
/// - transformers' LlamaTokenizer ignores how a byte-level tokenizer.json splits text, and loses every space.
/// - The class and the special tokens can come from config.json. An adapter's folder must not have one, since
///   transformers would then look for the base's weights there.
///
/// Files that are no tokenizer stay as they are: rows of ids do without one.
void pin_tokenizer(SmallFiles& files, const ModelConfig& model, bool is_adapter);

}  // namespace fp8train
