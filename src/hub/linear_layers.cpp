#include "hub/linear_layers.hpp"

#include <algorithm>

#include "nn/module_impl.hpp"

namespace fp8train {
namespace {

using Kind = detail::ModuleImpl::Kind;

void collect(const CausalLm& model, const detail::ModuleImpl& parent, const std::string& prefix, bool in_block,
             std::vector<LinearLayer>& layers) {
  for (const auto& [name, module] : parent.children) {
    const auto* layer = dynamic_cast<const Linear*>(module->self);
    if (layer == nullptr) {
      collect(model, *module, prefix + name + ".", in_block || module->kind == Kind::List, layers);
    } else if (name != "lm_head") {
      const Parameter& weight = layer->weight();
      LinearLayer& added =
          layers.emplace_back(LinearLayer{.module = dynamic_cast<LoraLinear*>(module->self),
                                          .weight = weight,
                                          .parts = model.stored_weight(prefix + name + ".weight").parts(weight.shape()),
                                          .in_block = in_block,
                                          .allows_fp8 = module->allows_fp8});
      constexpr std::string_view kExperts = ".experts";
      const std::string& stored = added.parts.front().names.front();
      if (const std::size_t at = stored.find(kExperts); at != std::string::npos)
        added.experts = stored.substr(0, at + kExperts.size());
    }
  }
}

}  // namespace

std::vector<LinearLayer> all_linear_layers(const CausalLm& model) {
  std::vector<LinearLayer> layers;
  collect(model, model.impl(), "", false, layers);
  return layers;
}

std::vector<LinearLayer> linear_layers(const CausalLm& model) {
  std::vector<LinearLayer> layers = all_linear_layers(model);
  std::erase_if(layers, [](const LinearLayer& layer) { return layer.module == nullptr; });
  for (LinearLayer& layer : layers)
    for (StoredPart& part : layer.parts) part.names = {loaded_name(model.config(), part.names.front())};
  return layers;
}

std::string loaded_name(const ModelConfig& config, const std::string& name) {
  const std::string own(kTextPrefixes[config.with_towers != nullptr ? 1 : 0]);
  // The shortest comes last, since it is the start of another.
  const auto found = std::find_if(kTextPrefixes.rbegin(), kTextPrefixes.rend(),
                                  [&](std::string_view prefix) { return name.starts_with(prefix); });
  return found == kTextPrefixes.rend() ? name : own + name.substr(found->size());
}

}  // namespace fp8train
