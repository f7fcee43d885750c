#include "hub/companion_files.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "hub/export.hpp"
#include "hub/hub.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "models/config.hpp"
#include "text/tokenizer/loader.hpp"

namespace fp8train {
namespace {

constexpr const char* kPlainPromptsKey = "fp8train_plain_prompts";
constexpr const char* kTemplateKwargsKey = "fp8train_chat_template_kwargs";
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
  // Older readers, and a processor, look here first.
  for (const std::string_view name : {kTokenizerConfigFile, kProcessorFiles.front()}) {
    if (Json config = parse_object(files, name); config.contains(kTemplateKey)) {
      config[kTemplateKey] = text;
      files[std::string(name)] = json_file_text(config);
    }
  }
}

/// Replaces any earlier record. The default format needs none.
void record_prompt_format(const PromptFormat& format, Json& generation_config) {
  generation_config.erase(kPlainPromptsKey);
  generation_config.erase(kTemplateKwargsKey);
  if (format.plain) generation_config[kPlainPromptsKey] = true;
  // As text, since a template that prints an object keeps the order of its keys, and this file does not.
  if (!format.template_kwargs.empty()) generation_config[kTemplateKwargsKey] = format.template_kwargs;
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
/// reach a private blob through a name that an attacker can guess.
bool leads_only_through_blobs(const std::filesystem::path& file) {
  for (std::filesystem::path path = file; std::filesystem::is_symlink(path);) {
    const std::filesystem::path next = path.parent_path() / std::filesystem::read_symlink(path);
    path = std::filesystem::weakly_canonical(next.parent_path()) / next.filename();
    if (path.filename() != file.filename() && !is_hub_blob(path)) return false;
  }
  return true;
}

/// These files are copied into what the user publishes, so an untrusted link must not lead to a private one.
void refuse_link_outside_folder(const std::filesystem::path& file) {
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

constexpr std::string_view kTokenizerJsonFile = "tokenizer.json";
constexpr const char* kAddedTokensFile = "added_tokens.json";
constexpr const char* kDecoderKey = "added_tokens_decoder";
constexpr const char* kClassKey = "tokenizer_class";
/// It takes tokenizer.json as it is, in transformers 4 and 5.
constexpr const char* kGenericClass = "PreTrainedTokenizerFast";

/// Whether a step of tokenizer.json is ByteLevel, or a sequence with that in it.
bool has_byte_level(const Json& step) {
  if (!step.is_structured()) return false;
  return (step.contains("type") && step["type"] == "ByteLevel") ||
         std::any_of(step.begin(), step.end(), has_byte_level);
}

/// An object that gives each token's id.
Json ids_by_token(const SmallFiles& files, const Json& tokenizer_json) {
  if (tokenizer_json.empty()) {
    Json ids = parse_object(files, "vocab.json");
    ids.update(parse_object(files, kAddedTokensFile));
    return ids;
  }
  const JsonFields fields(tokenizer_json, std::string(kTokenizerJsonFile));
  Json ids = fields.object("model").object("vocab").json();
  if (fields.find("added_tokens") == nullptr) return ids;
  for (const Json& entry : fields.array("added_tokens")) {
    const JsonFields token(entry, fields.where());
    ids[token.get<std::string>("content")] = token.get<std::int64_t>("id");
  }
  return ids;
}

/// Names the special tokens that only the class or the model's config.json gave.
void name_implied_tokens(Json& config, const SmallFiles& files, const Json& ids, std::string_view class_name,
                         const ModelConfig& model) {
  const Json older = parse_object(files, "special_tokens_map.json");
  const auto is_open = [&](const std::string& key) { return !config.contains(key) && !older.contains(key); };
  const Json defaults = tokenizer_class::default_tokens(class_name);
  for (const auto& [key, token] : defaults.items())
    if (is_open(key) && ids.contains(token.get<std::string>())) config[key] = token;

  const auto name_by_id = [&](const std::string& key, std::int32_t id) {
    if (const auto token = std::find(ids.begin(), ids.end(), id); token != ids.end()) config[key] = token.key();
  };
  if (is_open("bos_token") && model.bos_token_id) name_by_id("bos_token", *model.bos_token_id);
  const bool has_eos = !config.value("eos_token", Json()).is_null() || !older.value("eos_token", Json()).is_null();
  if (!has_eos && !model.eos_token_ids.empty()) name_by_id("eos_token", model.eos_token_ids.front());
}

void rewrite_tokenizer_config(SmallFiles& files, const ModelConfig& model, bool is_adapter) {
  Json config = parse_object(files, kTokenizerConfigFile);
  const std::string class_name =
      tokenizer_class::of(JsonFields(config, std::string(kTokenizerConfigFile)), JsonFields(*model.json, model.file));
  const bool is_llama = class_name == tokenizer_class::kLlama;
  // Qwen2's class puts its own pattern in place of Qwen3.5's, which keeps combining marks with their letters.
  const bool is_outdated = class_name == tokenizer_class::kQwen2 && model.model_type.starts_with("qwen3_5");
  if (!is_adapter && !is_llama && !is_outdated && class_name != tokenizer_class::kGpt2) return;

  const Json tokenizer_json = parse_object(files, kTokenizerJsonFile);
  const Json pre_tokenizer = tokenizer_json.value("pre_tokenizer", Json());
  const bool needs_class = tokenizer_json.empty() || (is_llama && !has_byte_level(pre_tokenizer));
  // GPT-2's class puts a bare ByteLevel step in place of a sequence, such as SmolLM2's with Digits.
  const bool class_does_harm = !needs_class && (is_llama || pre_tokenizer.contains("pretokenizers"));
  if (!is_adapter && !class_does_harm) return;
  const Json ids = ids_by_token(files, tokenizer_json);
  if (ids.empty()) return;

  name_implied_tokens(config, files, ids, class_name, model);
  config[kClassKey] = needs_class ? class_name : kGenericClass;
  // In transformers 4 the generic class would add token_type_ids, which generate() refuses.
  if (!needs_class) config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
  files[std::string(kTokenizerConfigFile)] = json_file_text(config);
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

SmallFiles read_companion_files(const ModelFiles& source, const ModelConfig& model) {
  SmallFiles files;
  const auto add = [&](std::string_view name) {
    const std::optional<std::filesystem::path> file = source.find_optional(name);
    if (!file) return;
    refuse_link_outside_folder(*file);
    files.emplace(name, read_file(*file, kMaxJsonBytes));
  };
  std::ranges::for_each(kTokenizerFiles, add);
  if (model.with_towers != nullptr) std::ranges::for_each(kProcessorFiles, add);
  add(kGenerationConfigFile);
  return files;
}

SmallFiles companion_files_for(const ModelConfig& config, SmallFiles files, const ExportOptions& options) {
  if (options.chat_template) set_template(files, *options.chat_template);
  set_generation_config(files, config, options);
  return files;
}

// Readers number added tokens in the order in which they meet them, so each list has them all: also those that the
// files only named, as a pad_token can be.
void add_special_tokens(SmallFiles& files, const Tokenizer& tokenizer, const std::vector<std::string>& tokens) {
  if (tokens.empty()) return;
  Json list = Json::array();
  Json by_id = Json::object();
  Json ids = Json::object();
  for (const ListedToken& token : added_tokens(tokenizer)) {
    Json entry = {{"content", token.content}, {"single_word", token.single_word}, {"lstrip", token.lstrip},
                  {"rstrip", token.rstrip},   {"normalized", token.normalized},   {"special", token.special}};
    by_id[std::to_string(token.id)] = entry;
    ids[token.content] = entry["id"] = token.id;
    list.push_back(std::move(entry));
  }
  const bool has_tokenizer_json = files.contains(kTokenizerJsonFile);
  if (has_tokenizer_json) {
    Json json = parse_object(files, kTokenizerJsonFile);
    json["added_tokens"] = list;
    files[std::string(kTokenizerJsonFile)] = json_file_text(json);
  }
  if (!has_tokenizer_json || files.contains(kAddedTokensFile)) files[kAddedTokensFile] = json_file_text(ids);

  Json config = parse_object(files, kTokenizerConfigFile);
  if (config.contains(kDecoderKey)) config[kDecoderKey] = by_id;
  // transformers 5 has renamed the list, and 4 has an object under the new name.
  const bool is_renamed = config.value("extra_special_tokens", Json()).is_array();
  for (const char* key : {is_renamed ? "extra_special_tokens" : "additional_special_tokens", kNewTokensKey}) {
    Json& named = config[key];
    if (!named.is_array()) named = Json::array();
    for (const std::string& token : tokens)
      if (std::find(named.begin(), named.end(), token) == named.end()) named.push_back(token);
  }
  files[std::string(kTokenizerConfigFile)] = json_file_text(config);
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
  std::ranges::for_each(kProcessorFiles, add);
  std::ranges::for_each(std::array{kConfigFile, kGenerationConfigFile, kAdapterConfigFile}, add);
  return files;
}

PromptFormat read_prompt_format(const ModelFiles& files) {
  const auto file = files.find_optional(kGenerationConfigFile);
  if (!file) return {};
  const Json json = read_json(*file);
  const JsonFields fields(json, file->string());
  return {.plain = fields.get_or(kPlainPromptsKey, false),
          .template_kwargs = fields.get_or<std::string>(kTemplateKwargsKey, "")};
}

void pin_tokenizer(SmallFiles& files, const ModelConfig& model, bool is_adapter) {
  try {
    rewrite_tokenizer_config(files, model, is_adapter);
  } catch (const InputError&) {
    return;  // Whatever tokenizes text with these files reports the fault.
  }
}

}  // namespace fp8train
