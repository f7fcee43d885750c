#include "hub/linear_layers.hpp"

#include "nn/module_impl.hpp"

namespace fp8train {
namespace {

using Kind = detail::ModuleImpl::Kind;

void collect(const CausalLm& model, const detail::ModuleImpl& parent, const std::string& prefix, bool in_block,
             std::vector<LinearLayer>& layers) {
  for (const auto& [name, module] : parent.children) {
    auto* layer = dynamic_cast<LoraLinear*>(module->self);
    if (layer == nullptr) {
      collect(model, *module, prefix + name + ".", in_block || module->kind == Kind::List, layers);
    } else {
      const Parameter& weight = layer->weight();
      layers.push_back({.module = layer,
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
