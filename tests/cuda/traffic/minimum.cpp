#include "traffic/minimum.hpp"

#include "zero/storage_policy.hpp"

namespace fp8train::traffic {
namespace {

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

/// Their products, and the update of their weights.
void add_layers(std::array<std::int64_t, kStages>& least, const Job& job, const Layers& layers) {
  const StateFormat state = storage_policy(job.options()).matrices;
  const std::int64_t weights = layers.count * layers.in * layers.out;
  const std::int64_t gradient = weights * size_of(state.gradient);
  // An input and an output's gradient are each the operand of two products.
  const std::int64_t of_row =
      2 * layers.operand_size * (layers.in + layers.out) + layers.result_size * layers.out + kHalf * layers.in;
  least[kProducts] += layers.count * layers.rows * of_row + 2 * layers.operand_size * weights * job.micro_batches +
                      (2 * job.micro_batches - 1) * gradient;
  // The norm and AdamW read the gradient. A working weight is one 16-bit copy, or two in FP8.
  const std::int64_t rewritten = size_of(state.master) + size_of(state.first_moment) + size_of(state.second_moment);
  least[kUpdate] += 2 * gradient + weights * (2 * rewritten + kHalf);
}

}  // namespace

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
