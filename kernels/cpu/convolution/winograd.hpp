// Convolves with a 3 × 3 window by Winograd's minimal filtering, F(2 × 2, 3 × 3) in Lavin and Gray (2015). A tile of
// 2 × 2 stops takes 16 multiplications for each channel and filter, in place of 36.
#pragma once

#include "kernels/cpu/context.hpp"
#include "kernels/cpu/target.hpp"
#include "kernels/operations.hpp"

FP8TRAIN_CPU_BEGIN

/// Only for 16-bit numbers, whose own rounding hides that of the transforms, and where they have no faster units.
bool suits_winograd(const op::Convolve& op);

void convolve_by_winograd(const Context& context, const op::Convolve& op);

FP8TRAIN_CPU_END
