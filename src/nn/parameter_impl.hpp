#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "fp8train/parameter.hpp"
#include "ops/weight.hpp"

namespace fp8train {

/// Some rows of a table, which another parameter stands in for.
struct CopiedRows {
  Parameter table;
  std::vector<std::int32_t> ids;
};

struct detail::ParameterImpl {
  Shape shape;
  Initializer initializer;
  bool frozen = false;
  double least_learning_rate = 0;  ///< Its peak rate if the options have a lower one, and no group matches it.
  std::shared_ptr<const CopiedRows> copied_rows;
  std::weak_ptr<Weight> weight;  ///< Lives as long as the Engine that holds the values.
};

}  // namespace fp8train
