#pragma once

#include <array>

#include "kernels/operations.hpp"

namespace fp8train {

/// In the order of op::Operation.
inline constexpr std::array kOperationNames{"Convert",
                                            "Amax",
                                            "Quantize",
                                            "Matmul",
                                            "ColumnSums",
                                            "Add",
                                            "Activate",
                                            "ActivateBackward",
                                            "Swiglu",
                                            "SwigluBackward",
                                            "Dropout",
                                            "AddNorm",
                                            "AddNormBackward",
                                            "Rotate",
                                            "RotateBackward",
                                            "Attention",
                                            "AttentionBackward",
                                            "CachedAttention",
                                            "GatherRows",
                                            "ScatterAddRows",
                                            "CrossEntropy",
                                            "Convolve",
                                            "ConvolveBackward",
                                            "MaxPool",
                                            "MaxPoolBackward",
                                            "StoreState",
                                            "SumStates",
                                            "SumSquares",
                                            "AdamW",
                                            "MasterAmax",
                                            "CastWeight",
                                            "Transpose",
                                            "QuantizeSwiglu",
                                            "QuantizeNorm",
                                            "Elementwise",
                                            "Reduce",
                                            "SumLosses"};
static_assert(kOperationNames.size() == std::variant_size_v<op::Operation>);

}  // namespace fp8train
