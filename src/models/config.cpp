#include "models/config.hpp"

#include <algorithm>
#include <set>

#include "core/check.hpp"
#include "io/json.hpp"
#include "models/family.hpp"
#include "models/layers/rope.hpp"

namespace fp8train {
namespace {

constexpr std::size_t kMaxSpecialIds = 4096;

/// The text model's keys. Those that also concern the towers may stand beside it, and then count for it too.
Json text_config_of(const JsonFields& whole, const Family& family) {
  Json text = whole.object(kTextConfigKey).json();
  for (const char* key : {"tie_word_embeddings", "bos_token_id", "eos_token_id", "dtype", "torch_dtype", "auto_map",
                          "tokenizer_class", kQuantizationKey})
    if (const Json* value = whole.find(key)) text[key] = *value;
  text["model_type"] = family.model_type;
  return text;
}

/// Some configs name a copy of transformers' own code. That is not saved with a model, so its name must go too.
void drop_published_class(Json& config, const Family& family) {
  const Json::json_pointer place("/auto_map/AutoModelForCausalLM");
  if (!family.published_class.empty() && config.contains(place) && config[place] == family.published_class)
    config.erase("auto_map");
}

void refuse_unsupported_features(const JsonFields& config, const Family& family) {
  const Json* custom_code = config.find("auto_map");
  if (custom_code != nullptr && custom_code->contains("AutoModelForCausalLM"))
    config.reject("auto_map", "says that the model is defined by Python code of its own, which is not supported");
  if (const Json* changes = config.find(kPerLayerKey); changes != nullptr && !changes->empty() && !family.varies_layers)
    config.reject(kPerLayerKey, "is not supported for this model_type");
  if (!config.get_or("is_causal", true))
    config.reject("is_causal", "is false, but a token may only see those before it");
}

/// A field of one id or several. Small models often keep a family's default ids, which their vocabulary lacks and
/// which therefore can never occur; those are left out.
std::vector<std::int32_t> read_token_ids(const JsonFields& config, std::string_view key, std::int64_t vocab_size) {
  const Json* field = config.find(key);
  if (field == nullptr) return {};
  if (field->size() > kMaxSpecialIds) config.reject(key, fmt::format("lists more than {} ids", kMaxSpecialIds));
  std::vector<std::int32_t> ids;
  for (const Json& id : field->is_array() ? *field : Json::array({*field})) {
    if (!id.is_number_integer()) config.reject(key, fmt::format("must be a token id, not {}", describe(id)));
    if (const auto value = id.get<std::int64_t>(); value >= 0 && value < vocab_size)
      ids.push_back(static_cast<std::int32_t>(value));
  }
  return ids;
}

/// transformers 5 writes `dtype`, and version 4 `torch_dtype`.
DType read_dtype(const JsonFields& config) {
  const auto name = config.get_or<std::string>("dtype", config.get_or<std::string>("torch_dtype", ""));
  for (const DType dtype : {DType::BF16, DType::F16})
    if (name == torch_name(dtype)) return dtype;
  return DType::F32;
}

/// A config with towers may have a key of the text model in both places.
ModelConfig with_keys(ModelConfig config, const Json& changes) {
  const auto text = std::make_shared<Json>(*config.json);
  text->update(changes);
  config.json = text;
  if (config.with_towers == nullptr) return config;
  const auto whole = std::make_shared<Json>(*config.with_towers);
  (*whole)[kTextConfigKey].update(changes);
  for (const auto& [key, value] : changes.items())
    if (whole->contains(key)) (*whole)[key] = value;
  config.with_towers = whole;
  return config;
}

}  // namespace

std::string_view torch_name(DType dtype) {
  switch (dtype) {
    case DType::F32:
      return "float32";
    case DType::BF16:
      return "bfloat16";
    case DType::F16:
      return "float16";
    default:
      fail<UsageError>("a model's weights are fp32, bf16 or fp16, not {}", to_string(dtype));
  }
}

ModelConfig parse_model_config(std::string_view text, const std::string& name) {
  const Json given = parse_json(text, name);
  const JsonFields given_fields(given, name);
  const Family& family = find_family(given_fields);
  const auto json = std::make_shared<Json>(parse_json(family.defaults, family.model_type));
  const bool has_towers = given_fields.get<std::string>("model_type") != family.model_type;
  json->update(has_towers ? text_config_of(given_fields, family) : given);
  drop_published_class(*json, family);

  const JsonFields fields(*json, name);
  refuse_unsupported_features(fields, family);
  ModelConfig config{
      .model_type = std::string(family.model_type),
      .vocab_size = read_size(fields, "vocab_size"),
      .max_positions = read_size(fields, fields.find(kPositionsKey) != nullptr ? kPositionsKey : family.positions_key),
      .dtype = read_dtype(fields),
      .file = name,
      .json = json,
      .with_towers = has_towers ? std::make_shared<Json>(given) : nullptr};
  config.max_positions = std::max(config.max_positions, yarn_positions(fields));
  if (const auto ids = read_token_ids(fields, "bos_token_id", config.vocab_size); !ids.empty())
    config.bos_token_id = ids.front();
  config.eos_token_ids = read_token_ids(fields, "eos_token_id", config.vocab_size);
  return config;
}

void add_generation_eos(std::string_view text, const std::string& name, ModelConfig& config) {
  const Json json = parse_json(text, name);
  std::vector<std::int32_t>& ids = config.eos_token_ids;
  for (const std::int32_t id : read_token_ids(JsonFields(json, name), "eos_token_id", config.vocab_size))
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
}

ModelConfig with_vocab_size(const ModelConfig& config, std::int64_t vocab_size) {
  if (vocab_size == config.vocab_size) return config;
  Json changes = {{"vocab_size", vocab_size}};
  // Gemma 4's embeddings for each layer follow, as in transformers' resize_token_embeddings.
  if (constexpr const char* kKey = "vocab_size_per_layer_input"; config.json->contains(kKey))
    changes[kKey] = vocab_size;
  ModelConfig result = with_keys(config, changes);
  result.vocab_size = read_size(JsonFields(*result.json, result.file), "vocab_size");
  return result;
}

ModelConfig with_untied_head(const ModelConfig& config) { return with_keys(config, {{"tie_word_embeddings", false}}); }

std::string defining_keys(const ModelConfig& config) {
  Json json = *config.json;
  for (const char* key : {"_name_or_path", "architectures", "transformers_version", "use_cache", "dtype", "torch_dtype",
                          kQuantizationKey, "bos_token_id", "eos_token_id", "pad_token_id"})
    json.erase(key);
  return json.dump();
}

std::vector<std::string> changed_keys(std::string_view before, std::string_view now) {
  const Json was = parse_json(before, kConfigFile);
  const Json is = parse_json(now, kConfigFile);
  std::set<std::string> keys;
  for (const Json* object : {&was, &is})
    for (const auto& field : object->items()) keys.insert(field.key());
  std::vector<std::string> changes;
  for (const std::string& key : keys) {
    const Json old_value = was.value(key, Json());
    const Json new_value = is.value(key, Json());
    if (old_value != new_value)
      changes.push_back(fmt::format("'{}' was {} and is now {}", key, describe(old_value), describe(new_value)));
  }
  return changes;
}

}  // namespace fp8train
