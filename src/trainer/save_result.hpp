// After the last step: its checkpoint, a check that the weights are of use, and then the model.
#pragma once

#include <cstdint>

#include "trainer/loop.hpp"

namespace fp8train::job {

/// All ranks must agree on the two flags.
struct ResultOptions {
  bool replaces_model = false;   ///< output_dir holds one.
  bool replaces_source = false;  ///< That is the one which the run began from.
  std::int64_t bytes_with_checkpoint = 0;
};

/// Collective. Throws DivergenceError, and leaves any model in output_dir as it is, if the weights are ruined.
void save_result(const LoopParts& parts, Loop& loop, const ResultOptions& options);

}  // namespace fp8train::job
