#include "hub/lora.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>

#include "core/check.hpp"
#include "hub/linear_layers.hpp"
#include "hub/saved_modules.hpp"
#include "io/json.hpp"
#include "models/family.hpp"
#include "nn/lora.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

constexpr std::string_view kAllLinear = "all-linear";

/// As in PEFT, a target is the end of a module's name, in complete dotted parts.
bool names(const std::string& target, const LinearLayer& layer, const StoredPart& part) {
  return target == kAllLinear ? layer.in_block : ("." + part.module()).ends_with("." + target);
}

[[noreturn]] void fail_unknown_target(const std::string& target, const CausalLm& model) {
  std::set<std::string> known;
  std::string choices;
  for (const LinearLayer& layer : adaptable_layers(model))
    for (const StoredPart& part : layer.parts)
      if (const auto [name, is_new] = known.insert(last_name(part.module())); is_new) choices += *name + ", ";
  const auto is_expert = [](const LinearLayer& layer) { return !layer.experts.empty(); };
  const bool has_experts = std::ranges::any_of(stored_linear_layers(model, {}), is_expert);
  fail<InputError>("lora_target_modules: '{}' names no layer that can have an adapter{}; the choices are: {}{}", target,
                   has_experts ? ", since routers and experts stay frozen" : "", choices, kAllLinear);
}

bool is_adapted(const LinearLayer& layer, const StoredPart& part) {
  const Adapter* adapter = layer.module->adapter();
  return adapter != nullptr && std::ranges::count(adapter->outputs(), part.first_row, &RowRange::first) > 0;
}

/// Last names alone where they say the same, since servers know only those.
std::set<std::string> target_names(const std::vector<LinearLayer>& layers) {
  std::set<std::string> left_out;
  for (const LinearLayer& layer : layers)
    for (const StoredPart& part : layer.parts)
      if (!is_adapted(layer, part)) left_out.insert(last_name(part.module()));
  std::set<std::string> targets;
  for (const LinearLayer& layer : layers) {
    for (const StoredPart& part : layer.parts) {
      const std::string name = last_name(part.module());
      if (is_adapted(layer, part)) targets.insert(left_out.contains(name) ? part.module() : name);
    }
  }
  return targets;
}

auto first_adapted(const std::vector<LinearLayer>& layers) {
  return std::ranges::find_if(layers, [](const LinearLayer& layer) { return layer.module->adapter() != nullptr; });
}

std::vector<std::string> read_module_names(const JsonFields& config, std::string_view key) {
  std::vector<std::string> modules;
  if (config.find(key) == nullptr) return modules;
  for (const Json& name : config.array(key)) {
    if (!name.is_string()) config.reject(key, fmt::format("holds {}, which is no name", describe(name)));
    modules.push_back(name.get<std::string>());
  }
  return modules;
}

}  // namespace

void add_adapters(CausalLm& model, const LoraOptions& options) {
  const std::vector<LinearLayer> layers = adaptable_layers(model);
  const std::vector<std::string> targets =
      options.targets.empty() ? std::vector{std::string(kAllLinear)} : options.targets;
  const AdapterSettings settings{.rank = options.rank,
                                 .alpha = options.alpha.value_or(2.0 * static_cast<double>(options.rank)),
                                 .dropout = options.dropout};
  const std::vector<Parameter> saved = parameters_to_save(model, options.modules_to_save);
  const auto trains_in_full = [&](const Parameter& parameter) { return std::ranges::count(saved, parameter) > 0; };
  for (const NamedParameter& named : model.parameters())
    if (!trains_in_full(named.parameter)) named.parameter.freeze();

  std::set<std::string> unused(targets.begin(), targets.end());
  for (const LinearLayer& layer : layers) {
    std::vector<RowRange> outputs;
    for (const StoredPart& part : layer.parts) {
      const auto names_it = [&](const std::string& target) { return names(target, layer, part); };
      if (std::ranges::any_of(targets, names_it)) outputs.push_back({.first = part.first_row, .count = part.shape[0]});
      std::erase_if(unused, names_it);
    }
    if (!outputs.empty() && !trains_in_full(layer.weight)) layer.module->adapt(std::move(outputs), settings);
  }
  if (!unused.empty()) fail_unknown_target(*unused.begin(), model);
  if (!has_adapters(model))
    fail<InputError>(
        "lora_modules_to_save names every layer that would get an adapter; name fewer, or set lora_r to 0");
}

bool has_adapters(const CausalLm& model) {
  const std::vector<LinearLayer> layers = adaptable_layers(model);
  return first_adapted(layers) != layers.end();
}

std::string adapter_tensor_name(const std::string& module, char matrix) {
  return fmt::format("{}{}.lora_{}.weight", kAdapterPrefix, module, matrix);
}

std::vector<AdapterTensor> adapter_tensors(const CausalLm& model) {
  std::vector<AdapterTensor> tensors;
  for (const LinearLayer& layer : adaptable_layers(model)) {
    std::int64_t a_row = 0;
    std::int64_t b_row = 0;
    for (const StoredPart& part : layer.parts) {
      if (!is_adapted(layer, part)) continue;
      const Adapter& adapter = *layer.module->adapter();
      const std::int64_t rank = adapter.settings().rank;
      tensors.push_back(
          {adapter.a(),
           {.names = {adapter_tensor_name(part.module(), 'A')}, .first_row = a_row, .shape = {rank, part.shape[1]}}});
      tensors.push_back(
          {adapter.b(),
           {.names = {adapter_tensor_name(part.module(), 'B')}, .first_row = b_row, .shape = {part.shape[0], rank}}});
      a_row += rank;
      b_row += part.shape[0];
    }
  }
  std::ranges::move(saved_module_tensors(model), std::back_inserter(tensors));
  return tensors;
}

TensorSources initial_adapter_tensors(const CausalLm& model) {
  TensorSources tensors;
  for (const AdapterTensor& tensor : adapter_tensors(model)) {
    const auto read = [tensor](std::int64_t first, std::span<float> values) {
      tensor.parameter.impl().initializer({.seed = 0, .first = tensor.part.first_element() + first, .values = values});
    };
    const TensorSource source{.shape = tensor.part.shape, .read = read};
    tensors[tensor.part.names.front()] = tensor.part.transposed ? transposed(source) : source;
  }
  return tensors;
}

Json adapter_config(const CausalLm& model, const std::string& base, const std::optional<std::string>& revision) {
  const std::vector<LinearLayer> layers = adaptable_layers(model);
  const LinearLayer& first = *first_adapted(layers);
  const AdapterSettings& settings = first.module->adapter()->settings();
  const bool is_integer = settings.alpha == std::round(settings.alpha) && settings.alpha < kMaxModelSize;
  Json config = {{"peft_type", "LORA"},
                 {"task_type", "CAUSAL_LM"},
                 {"base_model_name_or_path", base},
                 {"revision", revision ? Json(*revision) : Json()},
                 {"r", settings.rank},
                 {"lora_alpha", is_integer ? Json(std::llround(settings.alpha)) : Json(settings.alpha)},
                 {"lora_dropout", settings.dropout},
                 {"target_modules", target_names(layers)},
                 {"fan_in_fan_out", first.parts.front().transposed},
                 {"bias", "none"},
                 {"inference_mode", true}};
  // The towers have layers of the same names.
  if (model.config().with_towers != nullptr) config["exclude_modules"] = fmt::format("(?!{}).*", kPrefixBesideTowers);
  describe_saved_modules(model, config);
  return config;
}

LoraOptions lora_options_of(const JsonFields& config) {
  return {.rank = read_size(config, "r"),
          .alpha = config.get<double>("lora_alpha"),
          .targets = read_module_names(config, "target_modules"),
          .modules_to_save = read_module_names(config, "modules_to_save")};
}

}  // namespace fp8train
