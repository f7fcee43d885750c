#include "nn/model_plan.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/check.hpp"
#include "fp8/recipe.hpp"
#include "nn/name_pattern.hpp"

namespace fp8train {
namespace {

using detail::ModuleImpl;

bool holds_list(const ModuleImpl& module) {
  return module.kind == ModuleImpl::Kind::List ||
         std::ranges::any_of(module.children, [](const auto& child) { return holds_list(*child.second); });
}

std::string join(const std::string& path, const std::string& name) {
  return path.empty() || name.empty() ? path + name : path + "." + name;
}

class Planner {
 public:
  Planner(Precision precision, const Fp8Options& fp8) : precision_(precision), fp8_(fp8) {}

  ModelPlan plan(ModuleImpl& model) {
    visit(model, "", nullptr, false);
    number_units();
    for (auto& [module, place] : plan_.modules) {
      std::map<int, std::vector<WeightUse>> uses;
      collect_uses(*module, heads_.contains(module), uses);
      for (auto& [unit, weights] : uses) place.units.push_back({unit, std::move(weights)});
    }
    for (const ModuleImpl* module : outermost_) {
      for (const UnitUse& use : place_of(*module).units) plan_.registration_order.push_back(use.unit);
    }
    return std::move(plan_);
  }

 private:
  /// `head` is the module whose unit this one lies in; null above all units.
  void visit(ModuleImpl& module, const std::string& name, const ModuleImpl* head, bool in_list) {
    const bool starts_unit = head == nullptr && !name.empty() && (in_list || !holds_list(module));
    if (head == nullptr) outermost_.push_back(&module);
    if (starts_unit) heads_.insert(head = &module);

    place(module, {.name = name, .is_block = starts_unit && in_list});
    for (const auto& [member, parameter] : module.parameters) {
      const auto [found, is_new] = parameter_index_.try_emplace(&parameter.impl(), plan_.parameters.size());
      if (is_new) plan_.parameters.push_back({.name = join(name, member), .parameter = parameter});
      PlannedParameter& planned = plan_.parameters[found->second];
      (form_in(module, parameter) == WeightForm::Fp8 ? planned.needs_fp8 : planned.needs_plain) = true;
      planned.is_token_table = (is_new || planned.is_token_table) && module.kind == ModuleImpl::Kind::TokenEmbedding;
      users_[found->second].insert(head != nullptr ? head : &module);
    }
    for (const auto& [member, child] : module.children) {
      visit(*child, join(name, member), head, module.kind == ModuleImpl::Kind::List);
    }
  }

  /// A module that is registered twice keeps its first place.
  void place(ModuleImpl& module, ModulePlace first) {
    if (!module_index_.try_emplace(&module, plan_.modules.size()).second) return;

    if (module.kind == ModuleImpl::Kind::Linear) {
      const auto names_it = [&](const std::string& pattern) { return matches_name(pattern, first.name); };
      const bool is_fp8 =
          precision_ == Precision::FP8 && module.allows_fp8 && std::ranges::none_of(fp8_.exclude, names_it);
      if (is_fp8) first.fp8_layer = static_cast<int>(plan_.fp8_layers.size());
      (is_fp8 ? plan_.fp8_layers : plan_.other_layers).push_back(first.name);
      if (is_fp8) report_as(module.is_expert ? first.name.substr(0, first.name.rfind('.')) : first.name);
    }
    plan_.modules.emplace_back(&module, std::move(first));
  }

  void report_as(const std::string& name) {
    if (plan_.reported_layers.empty() || plan_.reported_layers.back() != name) plan_.reported_layers.push_back(name);
    plan_.reported_as.push_back(plan_.reported_layers.size() - 1);
  }

  void number_units() {
    std::map<const void*, int> unit_of_owner;
    for (const auto& [index, users] : users_) {
      PlannedParameter& planned = plan_.parameters[index];
      const void* owner = users.size() == 1 ? static_cast<const void*>(*users.begin()) : &planned;
      planned.unit = unit_of_owner.try_emplace(owner, static_cast<int>(unit_of_owner.size())).first->second;
    }
    plan_.units = static_cast<int>(unit_of_owner.size());
  }

  void collect_uses(const ModuleImpl& module, bool with_children, std::map<int, std::vector<WeightUse>>& uses) const {
    for (const NamedParameter& member : module.parameters) {
      const std::size_t index = parameter_index_.at(&member.parameter.impl());
      const WeightUse use{static_cast<int>(index), form_in(module, member.parameter)};
      std::vector<WeightUse>& of_unit = uses[plan_.parameters[index].unit];
      if (std::ranges::count(of_unit, use) == 0) of_unit.push_back(use);
    }
    if (!with_children) return;
    for (const auto& child : module.children) collect_uses(*child.second, true, uses);
  }

  const ModulePlace& place_of(const ModuleImpl& module) const {
    return plan_.modules[module_index_.at(&module)].second;
  }

  WeightForm form_in(const ModuleImpl& module, const Parameter& parameter) const {
    const bool is_fp8 = place_of(module).fp8_layer && parameter.shape().size() == 2;
    return is_fp8 && !recipe_of(fp8_).casts_weights_on_use() ? WeightForm::Fp8 : WeightForm::Plain;
  }

  Precision precision_;
  const Fp8Options& fp8_;
  ModelPlan plan_;
  std::map<const detail::ParameterImpl*, std::size_t> parameter_index_;
  std::map<const ModuleImpl*, std::size_t> module_index_;
  std::map<std::size_t, std::set<const ModuleImpl*>> users_;  ///< For each parameter, the heads of those that hold it.
  std::set<const ModuleImpl*> heads_;
  std::vector<const ModuleImpl*> outermost_;  ///< The heads and the modules above them, in the order of registration.
};

/// A misspelt pattern would leave a layer in FP8 unnoticed. The default ones need not fit every model.
void check_patterns(const ModelPlan& plan, const std::vector<std::string>& patterns) {
  const std::vector<std::string> defaults = Fp8Options().exclude;
  for (const std::string& pattern : patterns) {
    const auto is_named = [&](const std::string& layer) { return matches_name(pattern, layer); };
    if (std::ranges::any_of(plan.other_layers, is_named) || std::ranges::count(defaults, pattern) > 0) continue;
    fail<InputError>("fp8.exclude: '{}' matches no linear layer{}", pattern,
                     plan.fp8_layers.empty() ? "" : fmt::format("; layers have names like '{}'", plan.fp8_layers[0]));
  }
}

}  // namespace

ModelPlan plan_model(ModuleImpl& model, Precision precision, const Fp8Options& fp8) {
  ModelPlan plan = Planner(precision, fp8).plan(model);
  if (precision == Precision::FP8) check_patterns(plan, fp8.exclude);
  return plan;
}

}  // namespace fp8train
