// Reads a module tree and decides, before any memory is taken, which parameters form a unit and which layers use FP8.
#pragma once

#include <string>
#include <vector>

#include "fp8train/options.hpp"
#include "nn/module_impl.hpp"

namespace fp8train {

struct PlannedParameter {
  std::string name;
  Parameter parameter;
  int unit = 0;
  bool needs_plain = false;  ///< Some module computes with WeightForm::Plain.
  bool needs_fp8 = false;
  bool is_token_table = false;  ///< Only TokenEmbeddings use it.
};

/// A unit is a list's element, or else a largest subtree below the model that holds no list. A parameter that several
/// of those share has a unit of its own.
struct ModelPlan {
  std::vector<PlannedParameter> parameters;  ///< In the order of registration, tied ones once.
  int units = 0;
  std::vector<int> registration_order;  ///< The units that a forward pass acquires if it calls modules in that order.
  std::vector<std::pair<detail::ModuleImpl*, ModulePlace>> modules;
  std::vector<std::string> fp8_layers;
  std::vector<std::string> other_layers;
  /// The FP8 layers as reports have them, in which a block's experts count as one; and for each FP8 layer its index
  /// here.
  std::vector<std::string> reported_layers;
  std::vector<std::size_t> reported_as;
};

/// Throws InputError for a pattern of `fp8.exclude` that names no linear layer.
ModelPlan plan_model(detail::ModuleImpl& model, Precision precision, const Fp8Options& fp8);

}  // namespace fp8train
