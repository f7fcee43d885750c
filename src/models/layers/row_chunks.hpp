// A long micro-batch goes through the second half of a block, which holds the MLP, in chunks of rows. Only the number
// of rows decides the cuts, so no memory setting changes a result.
#pragma once

#include <functional>

#include "models/layers/block.hpp"

namespace fp8train {

/// All that a block does after its attention. It treats each token alone, and may be called in the backward pass.
using MlpHalf = std::function<Residual(MlpInput input, const Sequences& rows, RouterLoad& load)>;

/// half(input, rows, load). The block must return the result and the load unread: when it is recomputed they are not
/// written, and each chunk runs just before its own backward pass, so that only one chunk's activations are alive.
Residual in_row_chunks(const ModuleBase& block, MlpInput input, const Sequences& rows, RouterLoad& load,
                       const MlpHalf& half);

}  // namespace fp8train
