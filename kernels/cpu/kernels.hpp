// One kernel for each operation. kernels/operations.hpp has their contracts.
#pragma once

#include "kernels/cpu/context.hpp"
#include "kernels/cpu/target.hpp"
#include "kernels/operations.hpp"

FP8TRAIN_CPU_BEGIN

// cast.cpp
void run(const Context& context, const op::Convert& op);
void run(const Context& context, const op::Amax& op);
void run(const Context& context, const op::Quantize& op);

// primitives.cpp
void run(const Context& context, const op::Elementwise& op);
void run(const Context& context, const op::Reduce& op);

// elementwise.cpp
void run(const Context& context, const op::Add& op);
void run(const Context& context, const op::Activate& op);
void run(const Context& context, const op::ActivateBackward& op);
void run(const Context& context, const op::Swiglu& op);
void run(const Context& context, const op::SwigluBackward& op);
void run(const Context& context, const op::QuantizeSwiglu& op);
void run(const Context& context, const op::QuantizeNorm& op);
void run(const Context& context, const op::Dropout& op);

// rows.cpp
void run(const Context& context, const op::Transpose& op);
void run(const Context& context, const op::ColumnSums& op);
void run(const Context& context, const op::GatherRows& op);
void run(const Context& context, const op::ScatterAddRows& op);

// norm.cpp
void run(const Context& context, const op::AddNorm& op);
void run(const Context& context, const op::AddNormBackward& op);

// rotary.cpp
void run(const Context& context, const op::Rotate& op);
void run(const Context& context, const op::RotateBackward& op);

// causal_convolution.cpp
void run(const Context& context, const op::CausalConvolve& op);
void run(const Context& context, const op::CausalConvolveBackward& op);

// delta_rule.cpp
void run(const Context& context, const op::DeltaRule& op);
void run(const Context& context, const op::DeltaRuleBackward& op);

// top_k.cpp
void run(const Context& context, const op::TopK& op);

// cross_entropy.cpp
void run(const Context& context, const op::CrossEntropy& op);
void run(const Context& context, const op::SumLosses& op);

// convolution/
void run(const Context& context, const op::Convolve& op);
void run(const Context& context, const op::ConvolveBackward& op);

// pooling.cpp
void run(const Context& context, const op::MaxPool& op);
void run(const Context& context, const op::MaxPoolBackward& op);

// state.cpp
void run(const Context& context, const op::StoreState& op);
void run(const Context& context, const op::SumStates& op);
void run(const Context& context, const op::SumSquares& op);

// optimizer.cpp
void run(const Context& context, const op::AdamW& op);
void run(const Context& context, const op::MasterAmax& op);
void run(const Context& context, const op::CastWeight& op);

// matmul/
void run(const Context& context, const op::Matmul& op);
std::int64_t scratch_bytes(const op::Matmul& op, int threads, IntegerUnits integers);

// attention/
void run(const Context& context, const op::Attention& op);
void run(const Context& context, const op::AttentionBackward& op);
void run(const Context& context, const op::CachedAttention& op);

FP8TRAIN_CPU_END
