#pragma once

#include <cstdint>
#include <vector>

#include "fp8/casts.hpp"
#include "fp8train/loss_scaler.hpp"
#include "fp8train/options.hpp"
#include "zero/parameter_state.hpp"

namespace fp8train {

struct Progress {
  std::int64_t steps = 0;
  std::int64_t updates = 0;  ///< Steps that were not skipped: the place in the schedule, and Adam's count.
  int futile_skips = 0;      ///< Skips in a row that no lower loss scale can cure.
};

/// All that an Engine carries from one step to the next. Only `parameters` differs between ranks.
struct TrainingState {
  const EngineOptions& options;
  Progress& progress;
  LossScaler& scaler;
  Fp8Casts& casts;
  std::vector<ParameterState> parameters;  ///< Every trained one, in the same order on all ranks.
};

}  // namespace fp8train
