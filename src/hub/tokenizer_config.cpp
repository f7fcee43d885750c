#include "hub/tokenizer_config.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "io/json.hpp"
#include "io/tokenizer_class.hpp"

namespace fp8train {
namespace {

constexpr std::string_view kWholeTokenizerFile = "tokenizer.json";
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
Json ids_by_token(const SmallFiles& files, const Json& whole) {
  if (whole.empty()) {
    Json ids = parse_object(files, "vocab.json");
    ids.update(parse_object(files, "added_tokens.json"));
    return ids;
  }
  const JsonFields fields(whole, std::string(kWholeTokenizerFile));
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
  if (!is_adapter && !is_llama && class_name != tokenizer_class::kGpt2) return;

  const Json whole = parse_object(files, kWholeTokenizerFile);
  const Json pre_tokenizer = whole.value("pre_tokenizer", Json());
  const bool needs_class = whole.empty() || (is_llama && !has_byte_level(pre_tokenizer));
  // GPT-2's class puts a bare ByteLevel step in place of a sequence, such as SmolLM2's with Digits.
  const bool class_does_harm = !needs_class && (is_llama || pre_tokenizer.contains("pretokenizers"));
  if (!is_adapter && !class_does_harm) return;
  const Json ids = ids_by_token(files, whole);
  if (ids.empty()) return;

  name_implied_tokens(config, files, ids, class_name, model);
  config[kClassKey] = needs_class ? class_name : kGenericClass;
  // In transformers 4 the generic class would add token_type_ids, which generate() refuses.
  if (!needs_class) config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
  files[std::string(kTokenizerConfigFile)] = json_file_text(config);
}

}  // namespace

void pin_tokenizer(SmallFiles& files, const ModelConfig& model, bool is_adapter) {
  try {
    rewrite_tokenizer_config(files, model, is_adapter);
  } catch (const InputError&) {
    return;  // Whatever tokenizes text with these files reports the fault.
  }
}

}  // namespace fp8train
