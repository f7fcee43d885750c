#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/step_losses.hpp"
#include "fp8/casts.hpp"
#include "fp8train/engine.hpp"
#include "zero/unit_store.hpp"

namespace fp8train {

/// All that the host learns of a step, over all ranks.
struct StepMeasurements {
  std::vector<TermTotals> loss_terms;
  double gradient_norm = 0;  ///< As stored, before any unscaling.
  std::vector<CastStats> casts;
  std::string first_non_finite;  ///< Such as "the input of h.3.mlp.c_fc"; empty if all was finite.
};

/// Of those casts together.
CastLosses losses_of(std::span<const CastStats> casts);

/// Collective. Completes the step's gradients and waits for the device: the step's only wait.
StepMeasurements measure_step(const Placement& placement, UnitStore& store, const Fp8Casts& casts, StepLosses& losses);

}  // namespace fp8train
