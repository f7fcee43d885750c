// Runs of layers that share kernels where the device and the recipe allow, with bitwise identical results. The layers'
// widths must match, and the calling module must lie in one unit with them, as the members of a block do.
#pragma once

#include "fp8train/layers.hpp"
#include "ops/differentiable.hpp"

namespace fp8train {

/// norm(x), to be computed by the one call below that its branch is given to.
PendingResidual pending_norm(const RmsNorm& norm, const Residual& x);

/// layer(x).
Tensor apply_linear(const Linear& layer, const LayerInput& x);

/// down(swiglu(gate_up(x))).
Tensor apply_gated_mlp(const Linear& gate_up, const Linear& down, const LayerInput& x);

}  // namespace fp8train
