#include "models/family.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "core/check.hpp"
#include "io/json.hpp"

// A line for each family. FAMILY(name) stands for the function name_family(), which the family's own file defines.
#define FP8TRAIN_FAMILIES(FAMILY) \
  FAMILY(gemma3)                  \
  FAMILY(gemma4)                  \
  FAMILY(gemma4_unified)          \
  FAMILY(gpt2)                    \
  FAMILY(granite)                 \
  FAMILY(granitemoehybrid)        \
  FAMILY(llama)                   \
  FAMILY(mistral)                 \
  FAMILY(olmo2)                   \
  FAMILY(olmo3)                   \
  FAMILY(opt)                     \
  FAMILY(phi3)                    \
  FAMILY(qwen2)                   \
  FAMILY(qwen3)                   \
  FAMILY(qwen3_5)                 \
  FAMILY(qwen3_5_moe)             \
  FAMILY(qwen3_moe)               \
  FAMILY(smollm3)

namespace fp8train {

#define FP8TRAIN_DECLARE_FAMILY(name) Family name##_family();
FP8TRAIN_FAMILIES(FP8TRAIN_DECLARE_FAMILY)

namespace {

struct NamedActivation {
  std::string_view name;
  Activation activation;
};

/// transformers has several spellings of the tanh form, which differ only in rounding.
constexpr std::array kActivations = {
    NamedActivation{"gelu_new", Activation::GeluTanh},  NamedActivation{"gelu_pytorch_tanh", Activation::GeluTanh},
    NamedActivation{"gelu_fast", Activation::GeluTanh}, NamedActivation{"gelu", Activation::Gelu},
    NamedActivation{"relu", Activation::Relu},          NamedActivation{"silu", Activation::Silu},
    NamedActivation{"swish", Activation::Silu}};

/// The entry whose `name` member is the field's value.
template <class Entry, std::size_t Count>
const Entry& choose(const JsonFields& config, std::string_view key, const std::array<Entry, Count>& entries,
                    std::string_view Entry::*name) {
  const auto value = config.get<std::string>(key);
  std::string known;
  for (const Entry& entry : entries) {
    if (entry.*name == value) return entry;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", entry.*name);
  }
  config.reject(key, fmt::format("is {}, which is not supported; the choices are: {}", describe(value), known));
}

/// Sizes that are each within their limit may still have a total whose bytes overflow.
void check_size(const CausalLm& model) {
  std::int64_t count = 0;
  for (const NamedParameter& named : model.parameters()) {
    count += named.parameter.numel();
    if (count > kMaxParameters)
      fail<InputError>("{}: these sizes give more than {} parameters; check them", model.config().file, kMaxParameters);
  }
}

}  // namespace

const Family& find_family(const JsonFields& config) {
#define FP8TRAIN_MAKE_FAMILY(name) name##_family(),
  static const std::array families = {FP8TRAIN_FAMILIES(FP8TRAIN_MAKE_FAMILY)};
  const auto type = config.get<std::string>("model_type");
  for (const Family& family : families)
    if (!type.empty() && family.type_with_towers == type) return family;
  return choose(config, "model_type", families, &Family::model_type);
}

std::unique_ptr<CausalLm> build_model(const ModelConfig& config, const ModelOptions& options) {
  if (options.dropout && !(*options.dropout >= 0 && *options.dropout < 1))
    fail<InputError>("dropout must be at least 0 and below 1, not {}", *options.dropout);
  std::unique_ptr<CausalLm> model = find_family(JsonFields(*config.json, config.file)).build(config, options);
  check_size(*model);
  return model;
}

std::int64_t read_size(const JsonFields& config, std::string_view key, std::int64_t limit) {
  const auto size = config.get<std::int64_t>(key);
  if (size < 1 || size > limit) config.reject(key, fmt::format("must be between 1 and {}, not {}", limit, size));
  return size;
}

std::int64_t read_size_or(const JsonFields& config, std::string_view key, std::int64_t fallback) {
  return config.find(key) != nullptr ? read_size(config, key) : fallback;
}

int read_heads(const JsonFields& config, std::string_view key, std::int64_t width) {
  const std::int64_t heads = read_size(config, key);
  if (width % heads != 0) config.reject(key, fmt::format("is {}, which does not divide the width of {}", heads, width));
  return static_cast<int>(heads);
}

int read_shared_heads(const JsonFields& config, std::string_view key, int heads) {
  const std::int64_t shared = read_size(config, key);
  if (heads % shared != 0) config.reject(key, fmt::format("is {}, which does not divide the {} heads", shared, heads));
  return static_cast<int>(shared);
}

float read_positive(const JsonFields& config, std::string_view key) {
  const auto value = static_cast<float>(config.get<double>(key));
  if (value <= 0 || std::isinf(value)) config.reject(key, fmt::format("must be finite and above 0, not {}", value));
  return value;
}

float read_dropout(const JsonFields& config, std::string_view key, const ModelOptions& options) {
  if (options.dropout) return *options.dropout;
  const auto rate = static_cast<float>(config.get<double>(key));
  if (rate < 0 || rate >= 1) config.reject(key, fmt::format("must be at least 0 and below 1, not {}", rate));
  return rate;
}

Activation read_activation(const JsonFields& config, std::string_view key) {
  return choose(config, key, kActivations, &NamedActivation::name).activation;
}

void initialize(const Linear& layer, float deviation) {
  layer.weight().set_initializer(init::normal(deviation));
  if (layer.bias().defined()) layer.bias().set_initializer(init::constant(0));
}

bool is_of_another_head(std::string_view tensor) {
  constexpr std::array kPrefixes = {"score.", "classifier.", "qa_outputs.", "multiple_choice_head.", "v_head."};
  return std::ranges::any_of(kPrefixes, [&](const char* prefix) { return tensor.starts_with(prefix); });
}

}  // namespace fp8train
