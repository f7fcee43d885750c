#include "hub/linear_layers.hpp"

#include <fmt/core.h>

#include "nn/module_impl.hpp"
#include "nn/name_pattern.hpp"

namespace fp8train {
namespace {

using Kind = detail::ModuleImpl::Kind;

struct LayerCollector {
  void collect(const detail::ModuleImpl& parent, const std::string& path, bool in_block) {
    for (const auto& [member, module] : parent.children) {
      const std::string name = path.empty() ? member : fmt::format("{}.{}", path, member);
      const auto* layer = dynamic_cast<const Linear*>(module->self);
      if (layer == nullptr) {
        collect(*module, name, in_block || module->kind == Kind::List);
      } else if (name != "lm_head") {
        layers.push_back(
            {.module = dynamic_cast<LoraLinear*>(module->self),
             .weight = layer->weight(),
             .parts = model.stored_weight(name + ".weight", layout).parts(layer->weight().shape()),
             .in_block = in_block,
             .allows_fp8 = module->allows_fp8,
             .experts = module->is_expert ? std::string(layout.text_prefix) + path.substr(kPlainPrefix.size()) : ""});
      }
    }
  }

  const CausalLm& model;
  const FileLayout& layout;
  std::vector<LinearLayer> layers;
};

}  // namespace

FileLayout peft_layout(const CausalLm& model) {
  return {.text_prefix = model.config().with_towers != nullptr ? kPrefixBesideTowers : kPlainPrefix};
}

std::vector<std::string> names_in_adapters(const std::string& module) {
  const std::string_view own = module.starts_with(kPrefixBesideTowers) ? kPrefixBesideTowers : kPlainPrefix;
  if (!module.starts_with(own)) return {module, "language_model." + module};
  std::vector<std::string> names;
  names.reserve(kTextPrefixes.size());
  for (const std::string_view prefix : kTextPrefixes) names.push_back(std::string(prefix) + module.substr(own.size()));
  return names;
}

std::vector<NamedParameter> stored_parameters(const CausalLm& model) {
  std::vector<NamedParameter> parameters = model.parameters();
  std::erase_if(parameters, [](const NamedParameter& named) {
    return matches_name("lora", named.name) || matches_name("token_rows", named.name);
  });
  return parameters;
}

std::vector<LinearLayer> stored_linear_layers(const CausalLm& model, const FileLayout& layout) {
  LayerCollector collector{.model = model, .layout = layout};
  collector.collect(model.impl(), "", false);
  return std::move(collector.layers);
}

std::vector<LinearLayer> adaptable_layers(const CausalLm& model) {
  std::vector<LinearLayer> layers = stored_linear_layers(model, peft_layout(model));
  std::erase_if(layers, [](const LinearLayer& layer) { return layer.module == nullptr; });
  return layers;
}

}  // namespace fp8train
