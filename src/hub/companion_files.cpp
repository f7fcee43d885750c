#include "hub/companion_files.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "hub/hub.hpp"
#include "io/file_names.hpp"
#include "io/files.hpp"
#include "io/json.hpp"

namespace fp8train {
namespace {

constexpr int kJsonIndent = 2;
constexpr const char* kTemplateKey = "chat_template";
constexpr const char* kEosKey = "eos_token_id";
constexpr std::array kTemplateFiles = {kChatTemplateFile, kChatTemplateJsonFile, kToolTemplateFile};

/// Whether transformers would find this template in the files already. A model may list several, by name.
bool has_template(const SmallFiles& files, const std::string& text) {
  if (const auto file = files.find(kChatTemplateFile); file != files.end()) return file->second == text;
  const Json own = parse_object(files, kTokenizerConfigFile).value(kTemplateKey, Json());
  const Json named = {{"name", "default"}, {"template", text}};
  return own == text || (own.is_array() && std::find(own.begin(), own.end(), named) != own.end());
}

void set_template(SmallFiles& files, const std::string& text) {
  if (has_template(files, text)) return;
  std::erase_if(
      files, [](const auto& file) { return file.first == kToolTemplateFile || file.first == kChatTemplateJsonFile; });
  files[std::string(kChatTemplateFile)] = text;
  // Older readers look only here.
  if (Json config = parse_object(files, kTokenizerConfigFile); config.contains(kTemplateKey)) {
    config[kTemplateKey] = text;
    files[std::string(kTokenizerConfigFile)] = json_file_text(config);
  }
}

void set_generation_config(SmallFiles& files, const ModelConfig& config, const ExportOptions& options) {
  const bool exists = files.contains(kGenerationConfigFile);
  const Json before = parse_object(files, kGenerationConfigFile);
  Json generation = before;
  if (!exists && config.bos_token_id) generation["bos_token_id"] = *config.bos_token_id;

  Json ids = generation.value(kEosKey, Json());
  if (ids.is_null()) ids = config.eos_token_ids;
  if (!ids.is_array()) ids = Json::array({ids});
  const std::size_t known = ids.size();
  for (const std::int32_t token : options.stop_tokens)
    if (std::find(ids.begin(), ids.end(), token) == ids.end()) ids.push_back(token);
  if (!ids.empty() && (!exists || ids.size() > known)) generation[kEosKey] = ids.size() == 1 ? ids.front() : ids;
  if (options.prompt_format) record_prompt_format(*options.prompt_format, generation);

  if (exists && generation == before) return;
  generation.erase("_from_model_config");  // It lets transformers make the file anew from config.json.
  files[std::string(kGenerationConfigFile)] = json_file_text(generation);
}

/// A hub cache keeps a file in its repository's `blobs/HASH`, which may link on to a shared `blobs/HA/HASH`.
bool is_hub_blob(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.parent_path();
  return folder.filename() == "blobs" ||
         (folder.parent_path().filename() == "blobs" && folder.filename() == path.filename().string().substr(0, 2));
}

/// Whether each link on the way from a file that exists leads to a blob or keeps the file's name. Otherwise it may
/// reach a private blob through a name that a stranger can guess.
bool leads_only_through_blobs(const std::filesystem::path& file) {
  for (std::filesystem::path path = file; std::filesystem::is_symlink(path);) {
    const std::filesystem::path next = path.parent_path() / std::filesystem::read_symlink(path);
    path = std::filesystem::weakly_canonical(next.parent_path()) / next.filename();
    if (path.filename() != file.filename() && !is_hub_blob(path)) return false;
  }
  return true;
}

/// These files are copied into what the user publishes, so a stranger's link must not lead to a private one.
void refuse_foreign_link(const std::filesystem::path& file) {
  const std::filesystem::path target = std::filesystem::weakly_canonical(file);
  const std::filesystem::path inside = target.lexically_relative(std::filesystem::weakly_canonical(file.parent_path()));
  if (target.filename() == file.filename() || stays_inside_folder(inside.native()) || leads_only_through_blobs(file))
    return;
  fail<InputError>(
      "{} is a link to {}, outside the model's folder; if that file may be saved with the model, put a copy in the "
      "link's place",
      file.string(), target.string());
}

std::string attachment_name(std::string_view file) {
  std::string name = fmt::format("model.{}", file);
  std::ranges::replace(name, '/', '.');
  return name;
}

}  // namespace

std::filesystem::path fetch_tokenizer_files(const ModelFiles& files) {
  std::optional<std::filesystem::path> first;
  for (const std::string_view name : kTokenizerFiles) {
    const bool decides_ids = name != "special_tokens_map.json" && std::ranges::count(kTemplateFiles, name) == 0;
    if (const auto file = decides_ids ? files.find(name) : files.find_optional(name); file && !first) first = file;
  }
  return (first ? *first : files.require(kTokenizerFiles.front())).parent_path();
}

std::filesystem::path fetch_chat_template_files(const ModelFiles& files) {
  for (const std::string_view name : kTemplateFiles) files.find(name);
  return fetch_tokenizer_files(files);
}

SmallFiles read_companion_files(const ModelFiles& source) {
  SmallFiles files;
  const auto add = [&](std::string_view name) {
    const std::optional<std::filesystem::path> file = source.find_optional(name);
    if (!file) return;
    refuse_foreign_link(*file);
    files.emplace(name, read_file(*file, kMaxJsonBytes));
  };
  std::ranges::for_each(kTokenizerFiles, add);
  add(kGenerationConfigFile);
  return files;
}

SmallFiles companion_files_for(const ModelConfig& config, SmallFiles files, const ExportOptions& options) {
  if (options.chat_template) set_template(files, *options.chat_template);
  set_generation_config(files, config, options);
  return files;
}

Json parse_object(const SmallFiles& files, std::string_view name) {
  const auto file = files.find(name);
  if (file == files.end()) return Json::object();
  Json json = parse_json(file->second, name);
  if (!json.is_object()) fail<InputError>("{}: must hold a JSON object, not {}", name, describe(json));
  return json;
}

std::string json_file_text(const Json& json) { return json.dump(kJsonIndent) + "\n"; }

Attachments to_attachments(const SmallFiles& files) {
  Attachments attachments;
  for (const auto& [name, content] : files) attachments[attachment_name(name)] = content;
  return attachments;
}

SmallFiles from_attachments(const Attachments& attachments) {
  SmallFiles files;
  const auto add = [&](std::string_view name) {
    if (const auto found = attachments.find(attachment_name(name)); found != attachments.end())
      files.emplace(name, found->second);
  };
  std::ranges::for_each(kTokenizerFiles, add);
  std::ranges::for_each(std::array{kConfigFile, kGenerationConfigFile, kAdapterConfigFile}, add);
  return files;
}

}  // namespace fp8train
