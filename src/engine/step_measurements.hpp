#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/step_losses.hpp"
#include "fp8/casts.hpp"
#include "fp8train/engine.hpp"
#include "zero/unit_store.hpp"

namespace fp8train {

/// All that the host learns of a step.
struct StepMeasurements {
  std::vector<TermTotals> loss_terms;
  std::vector<double> squares;  ///< Of each trained parameter's gradient.
  std::vector<CastStats> casts;
};

/// Collective. Completes the step's gradients, waits for the device, which is the step's only wait, and all-reduces.
StepMeasurements measure_step(UnitStore& store, const Fp8Casts& casts, StepLosses& losses);

/// Such as "the input of h.3.mlp.c_fc", or empty. It searches the activations, the loss and their gradients in the
/// order of computation, so that it finds the cause rather than an effect.
std::string first_non_finite(const StepMeasurements& seen, const Fp8Casts& casts);

/// Fills the report's fields on what the casts at these sites clamped or flushed to zero.
void add_cast_losses(StepReport& report, std::span<const CastStats> sites);

}  // namespace fp8train
