#include "hub/linear_layers.hpp"

#include "nn/module_impl.hpp"

namespace fp8train {
namespace {

using Kind = detail::ModuleImpl::Kind;

void collect(const CausalLm& model, const detail::ModuleImpl& parent, const std::string& prefix, bool in_block,
             std::vector<LinearLayer>& layers) {
  for (const auto& [name, module] : parent.children) {
    if (module->kind != Kind::Linear) {
      collect(model, *module, prefix + name + ".", in_block || module->kind == Kind::List, layers);
    } else if (name != kHeadModule) {
      const Parameter& weight = module->parameters.front().parameter;
      layers.push_back({.module = module,
                        .weight = weight,
                        .parts = model.stored_weight(prefix + name + ".weight").parts(weight.shape()),
                        .in_block = in_block});
    }
  }
}

}  // namespace

std::vector<LinearLayer> linear_layers(const CausalLm& model) {
  std::vector<LinearLayer> layers;
  collect(model, model.impl(), "", false, layers);
  return layers;
}

}  // namespace fp8train
