// The passes are read off the kernels. One that changes its passes must be changed here too.
#include "traffic/costs.hpp"

#include <algorithm>
#include <stdexcept>

#include "core/tensor_impl.hpp"
#include "kernels/common/config.hpp"
#include "kernels/cuda/kernels.hpp"
#include "zero/state_tensor.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train::traffic {
namespace {

std::int64_t once(const auto&... tensors) { return (stored_bytes(tensors) + ...); }

/// Read and written.
std::int64_t twice(const auto&... tensors) { return 2 * once(tensors...); }

/// `instructions` are for each of the elements, as benchmarks/sass.sh counts them.
Cost streaming(Stage stage, std::int64_t bytes, double instructions, const Tensor& elements) {
  return {.stage = stage, .bytes = bytes, .instructions = instructions * static_cast<double>(elements.numel())};
}

Cost count(const op::Matmul& op) {
  const std::int64_t depth = op.a_transposed ? rows_of(op.a) : columns_of(op.a);
  return {.stage = kMatmuls,
          .bytes = once(op.a, op.b, op.bias) + (op.accumulate ? twice(op.out) : once(op.out)),
          .engaged = size_of(op.a.dtype()) == 1 ? Engaged::Fp8Matmuls : Engaged::HalfMatmuls,
          .flops = 2 * static_cast<double>(op.out.numel() * depth)};
}

/// For sequences of equal length. Tiles on the diagonal are computed whole.
Cost attention_cost(const op::AttentionProblem& problem, const Tensor& out, int matmuls, std::int64_t tile_rows,
                    std::int64_t bytes) {
  const std::int64_t keys = round_up(problem.max_length, tile_rows);
  const std::int64_t twice_mean_keys = keys + (problem.causal ? tile_rows : keys);
  return {kAttention, bytes, Engaged::FlashKernels, static_cast<double>(matmuls * out.numel() * twice_mean_keys)};
}

Cost count(const op::Attention& op) {
  return attention_cost(op.problem, op.out, /*matmuls=*/2, /*tile_rows=*/128, once(op.problem.qkv, op.out, op.log_sum));
}

/// Both flash kernels read qkv and out_grad, and the kernel before them reads out_grad too.
Cost count(const op::AttentionBackward& op) {
  return attention_cost(op.problem, op.out, /*matmuls=*/7, /*tile_rows=*/64,
                        2 * once(op.problem.qkv) + 3 * once(op.out_grad) + once(op.out, op.log_sum, op.qkv_grad));
}

Cost count(const op::Amax& op) { return {kCasts, once(op.in)}; }
Cost count(const op::Quantize& op) { return streaming(kCasts, once(op.in, op.out, op.transposed), 18, op.in); }
Cost count(const op::QuantizeSwiglu& op) {
  const std::int64_t bytes = count(op.cast).bytes + once(op.out_grad);
  return op.out_grad.defined() ? streaming(kCasts, bytes, 49, op.out_grad) : streaming(kCasts, bytes, 28, op.cast.out);
}
Cost count(const op::Swiglu& op) { return streaming(kCasts, once(op.in, op.out), 30, op.out); }
Cost count(const op::SwigluBackward& op) {
  return streaming(kCasts, once(op.in, op.out_grad, op.in_grad), 40, op.out_grad);
}

Cost count(const op::AddNorm& op) {
  return streaming(kNorms, once(op.in, op.stream, op.weight, op.sum, op.out, op.moments), 68, op.in);
}
/// The cast reads the sum, in place of a result that is never written.
Cost count(const op::QuantizeNorm& op) {
  return streaming(kNorms, count(op.norm).bytes - once(op.norm.out) + count(op.cast).bytes, 68 + 23, op.norm.in);
}
Cost count(const op::AddNormBackward& op) {
  return streaming(kNorms,
                   once(op.sum, op.moments, op.weight, op.out_grad, op.sum_grad, op.in_grad) + twice(op.weight_grad),
                   56, op.sum);
}

Cost count(const op::CrossEntropy& op) {
  const std::int64_t kept = rows_of(op.logits) * cuda::kept_logit_bytes(kCapability);
  return streaming(kLoss, once(op.logits, op.logits_grad) + std::max<std::int64_t>(once(op.logits) - kept, 0), 84,
                   op.logits);
}

Cost count(const op::SumLosses& op) { return {kLoss, once(op.losses)}; }

Cost count(const op::StoreState& op) {
  return streaming(kGradientSums, once(op.values) + (op.accumulate ? twice(op.state) : once(op.state)),
                   op.state.dtype() == DType::BF16 ? 43 : 76, op.values);
}

std::int64_t update_bytes(const op::AdamShard& shard) {
  return once(shard.gradient) + twice(shard.master, shard.first_moment, shard.second_moment);
}

Cost count(const op::SumSquares& op) { return {kUpdate, once(op.state)}; }
Cost count(const op::AdamW& op) {
  return {kUpdate, update_bytes(op.shard) + (op.vectors ? update_bytes(*op.vectors) : 0)};
}
Cost count(const op::CastWeight& op) { return {kUpdate, once(op.master, op.out)}; }
Cost count(const op::Transpose& op) { return {kUpdate, once(op.in, op.out)}; }

Cost count(const op::Rotate& op) { return streaming(kRest, once(op.in, op.out), 46, op.in); }
Cost count(const op::RotateBackward& op) {
  return streaming(kRest, once(op.in, op.out_grad, op.in_grad), 40, op.out_grad);
}
/// As if each tensor were reached in full.
Cost count(const op::Elementwise& op) { return {kRest, once(op.a.tensor, op.b.tensor, op.out.tensor)}; }
Cost count(const op::Add& op) { return {kRest, once(op.a, op.b, op.out)}; }
Cost count(const op::Reduce& op) { return {kRest, once(op.in, op.out)}; }
Cost count(const op::ColumnSums& op) { return {kRest, once(op.in) + twice(op.sums)}; }
Cost count(const op::GatherRows& op) { return {kRest, twice(op.out)}; }
/// As if no index came twice.
Cost count(const op::ScatterAddRows& op) { return {kRest, once(op.rows) + 2 * size_of(DType::F32) * op.rows.numel()}; }

template <class Other>
Cost count(const Other& other) {
  throw std::logic_error(std::string("no count of bytes for ") + op::kNames.at(op::Operation(other).index()));
}

// ---- The least that a step could move

constexpr std::int64_t kFp8 = 1;
constexpr std::int64_t kHalf = 2;
constexpr std::int64_t kSingle = 4;

/// Linear layers of one shape.
struct Layers {
  std::int64_t count;
  std::int64_t rows;  ///< In a step.
  std::int64_t in;
  std::int64_t out;
  std::int64_t operand_size = kFp8;
  std::int64_t result_size = kHalf;
};

/// Their matmuls, and the update of their weights.
void add_layers(std::array<std::int64_t, kStages>& least, const Job& job, const Layers& layers) {
  const StateFormat state = storage_policy(job.options()).matrices;
  const std::int64_t weights = layers.count * layers.in * layers.out;
  const std::int64_t gradient = weights * size_of(state.gradient);
  // An input and an output's gradient are each the operand of two matmuls.
  const std::int64_t of_row =
      2 * layers.operand_size * (layers.in + layers.out) + layers.result_size * layers.out + kHalf * layers.in;
  least[kMatmuls] += layers.count * layers.rows * of_row + 2 * layers.operand_size * weights * job.micro_batches +
                     (2 * job.micro_batches - 1) * gradient;
  // The norm and AdamW read the gradient. A working weight is one 16-bit copy, or two in FP8.
  const std::int64_t rewritten = size_of(state.master) + size_of(state.first_moment) + size_of(state.second_moment);
  least[kUpdate] += 2 * gradient + weights * (2 * rewritten + kHalf);
}

}  // namespace

Cost cost_of(const op::Operation& operation) {
  return std::visit([](const auto& alternative) { return count(alternative); }, operation);
}

std::array<std::int64_t, kStages> least_bytes(const Job& job) {
  const std::int64_t tokens = job.tokens();
  const std::int64_t width = job.width;
  const std::int64_t inner = job.inner_width;
  std::array<std::int64_t, kStages> least{};
  for (const auto& [in, out] :
       {std::array{width, job.qkv_width()}, {width, width}, {width, 2 * inner}, {inner, width}}) {
    add_layers(least, job, {.count = job.layers, .rows = tokens, .in = in, .out = out});
    least[kCasts] += job.layers * tokens * 2 * kFp8 * (in + out);
  }
  add_layers(least, job,
             {.count = 1,
              .rows = job.targets(),
              .in = width,
              .out = job.vocabulary,
              .operand_size = job.fp8.exclude.empty() ? kFp8 : kHalf,
              .result_size = kSingle});

  // Both passes read the gates and values, and the backward pass reads a gradient.
  least[kCasts] += job.layers * tokens * kHalf * 5 * inner;
  // Both passes read qkv. The output is written and read back, and its gradient is read.
  least[kAttention] = job.layers * tokens * kHalf * (2 * job.qkv_width() + 3 * width);
  // Forward: a branch and the stream in, the stream out. Backward: the stream and two gradients in, one out.
  least[kNorms] = (2 * job.layers + 1) * tokens * kHalf * 7 * width;
  // Two of a block's casts are part of its norms.
  const std::int64_t cast_by_norms = job.layers * tokens * 2 * 2 * kFp8 * width;
  least[kNorms] += cast_by_norms;
  least[kCasts] -= cast_by_norms;
  least[kLoss] = job.targets() * job.vocabulary * (kSingle + kHalf);
  // An embedding is read and written, and its gradient is read.
  least[kRest] = tokens * kHalf * 3 * width;
  return least;
}

}  // namespace fp8train::traffic
