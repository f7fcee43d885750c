// One entry point for each operation but matmuls and convolutions, which the backend hands to cuBLASLt. Each queues
// its kernels on the context's stream and returns. kernels/operations.hpp has their contracts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/cuda/context.hpp"
#include "kernels/operations.hpp"

namespace fp8train::cuda {

void run(const Context& context, const op::Convert& op);
void run(const Context& context, const op::Amax& op);
void run(const Context& context, const op::Quantize& op);
void run(const Context& context, const op::Transpose& op);

void run(const Context& context, const op::Elementwise& op);
void run(const Context& context, const op::Reduce& op);

void run(const Context& context, const op::Add& op);
void run(const Context& context, const op::Activate& op);
void run(const Context& context, const op::ActivateBackward& op);
void run(const Context& context, const op::Swiglu& op);
void run(const Context& context, const op::SwigluBackward& op);
void run(const Context& context, const op::QuantizeSwiglu& op);
void run(const Context& context, const op::QuantizeNorm& op);
void run(const Context& context, const op::Dropout& op);

void run(const Context& context, const op::ColumnSums& op);
void run(const Context& context, const op::GatherRows& op);
void run(const Context& context, const op::ScatterAddRows& op);

void run(const Context& context, const op::AddNorm& op);
void run(const Context& context, const op::AddNormBackward& op);

void run(const Context& context, const op::Rotate& op);
void run(const Context& context, const op::RotateBackward& op);

void run(const Context& context, const op::SumLosses& op);
void run(const Context& context, const op::CrossEntropy& op);
/// The most bytes of a row of logits that it keeps in shared memory, and so reads only once.
std::int64_t kept_logit_bytes(int capability);

void run(const Context& context, const op::MaxPool& op);
void run(const Context& context, const op::MaxPoolBackward& op);

void run(const Context& context, const op::StoreState& op);
void run(const Context& context, const op::SumStates& op);
void run(const Context& context, const op::SumSquares& op);

void run(const Context& context, const op::AdamW& op);
void run(const Context& context, const op::MasterAmax& op);
void run(const Context& context, const op::CastWeight& op);

void run(const Context& context, const op::Attention& op);
void run(const Context& context, const op::AttentionBackward& op);
void run(const Context& context, const op::CachedAttention& op);

void run(const Context& context, const op::CausalConvolve& op);
void run(const Context& context, const op::CausalConvolveBackward& op);
void run(const Context& context, const op::DeltaRule& op);
void run(const Context& context, const op::DeltaRuleBackward& op);

void run(const Context& context, const op::TopK& op);

/// Runs a wrapper of ptx.cuh on a device, and compares its results with plain arithmetic on the host.
struct PtxProbe {
  std::string_view name;
  std::string (*run)(const Context& context);  ///< Returns what was wrong, or nothing.
};

std::vector<PtxProbe> ptx_probes();

}  // namespace fp8train::cuda
