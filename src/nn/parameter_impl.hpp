#pragma once

#include <memory>

#include "fp8train/parameter.hpp"
#include "ops/weight.hpp"

namespace fp8train {

struct detail::ParameterImpl {
  Shape shape;
  Initializer initializer;
  bool frozen = false;
  double least_learning_rate = 0;  ///< Its peak rate if the options have a lower one, and no group matches it.
  std::weak_ptr<Weight> weight;    ///< Lives as long as the Engine that holds the values.
};

}  // namespace fp8train
