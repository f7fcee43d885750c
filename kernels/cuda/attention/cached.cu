// Attention of a few new tokens against a cache. A block takes one head of one token. Its lanes form teams, each of
// which keeps a running softmax over its share of the keys; the block then merges them.
#include <cfloat>

#include "kernels/common/exponential.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda {
namespace {

constexpr int kWidth = 8;

/// `pieces` cut the new rows of the cache, which are the ends of qkv's rows from element `first_read` on.
__global__ void __launch_bounds__(kThreads)
    append(Pieces<kWidth> pieces, std::int64_t query_columns, Elements<PlainFormats> qkv, std::int64_t first_read,
           std::int64_t first_new, Elements<PlainFormats> cache) {
  const Piece piece = pieces[thread_index()];
  cache.write(first_new + piece.first, piece.count,
              qkv.read<kWidth>(first_read + piece.first + (piece.row + 1) * query_columns, piece.count));
}

struct Problem {
  std::int64_t past;
  std::int64_t window;  ///< The most keys that a query sees.
  int heads;
  int groups;
  int head_size;
  int team;
  float scale;
};

/// A head that is too wide for a team is cut into spans of the result, and blockIdx.y counts them.
template <class Format, class Code = CodeOf<Format>>
__global__ void __launch_bounds__(kThreads)
    attend_cached(Problem problem, const Code* qkv, const Code* cache, Code* out) {
  __shared__ __align__(16) float parts[kThreads * kWidth];
  const std::int64_t token = blockIdx.x / problem.heads;
  const auto head = static_cast<int>(blockIdx.x % problem.heads);
  const std::int64_t size = problem.head_size;
  const std::int64_t end = problem.past + token + 1;
  const std::int64_t query = (token * (problem.heads + 2 * problem.groups) + head) * size;
  const int teams = kThreads / problem.team;
  const int span = problem.team * kWidth;
  const int first_feature = static_cast<int>(blockIdx.y) * span;
  const int offset = static_cast<int>(threadIdx.x) % problem.team * kWidth;

  float peak = -FLT_MAX;
  float total = 0;
  Floats<kWidth> sums{};
  for (std::int64_t done = larger<std::int64_t>(end - problem.window, 0); done < end; done += teams) {
    const std::int64_t row = done + threadIdx.x / problem.team;
    const std::int64_t key = (row * 2 * problem.groups + head / (problem.heads / problem.groups)) * size;
    const auto run_at = [&](const Code* data, std::int64_t start, int feature) {
      return load<Format, kWidth>(data, start + feature, row < end ? count_within<kWidth>(size - feature) : 0);
    };
    const auto value = run_at(cache, key + problem.groups * size, first_feature + offset);
    float product = 0;
    for (int feature = offset; feature < size; feature += span) {
      product = add_products(product, decode(run_at(qkv, query, feature)), decode(run_at(cache, key, feature)));
    }
    const float score = lane_sum(product, 1, problem.team) * problem.scale;
    if (row >= end) continue;
    const float new_peak = fmaxf(peak, score);
    const float fade = exp_nonpositive(peak - new_peak);
    const float weight = exp_nonpositive(score - new_peak);
    peak = new_peak;
    total = fmaf(total, fade, weight);
    sums = sums * fade;
    sums += decode(value) * weight;
  }

  const float fade = exp_nonpositive(peak - block_max(peak));
  total = block_sum(offset == 0 ? total * fade : 0.0F);
  encode<format::F32>(sums * fade).store_shared(&parts[std::size_t{threadIdx.x} * kWidth]);
  __syncthreads();
  const auto feature = static_cast<int>(threadIdx.x);
  if (feature >= span || first_feature + feature >= size) return;
  float sum = 0;
  for (int team = 0; team < teams; ++team) sum += parts[team * span + feature];
  out[blockIdx.x * size + first_feature + feature] = Format::encode(sum / total);
}

/// For the sequence whose new tokens start at row `first` of qkv.
void extend_sequence(const Context& context, const op::CachedAttention& op, const op::CachedSequence& sequence,
                     std::int64_t first) {
  const std::int64_t tokens = sequence.tokens;
  const std::int64_t kept = columns_of(sequence.cache);
  const std::int64_t first_read = first * columns_of(op.qkv);
  const Pieces<kWidth> pieces(tokens, kept);
  launch(context, one_thread_each(pieces.size()), append, pieces, columns_of(op.qkv) - kept,
         Elements<PlainFormats>(op.qkv), first_read, sequence.past * kept, Elements<PlainFormats>(sequence.cache));
  if (!op.out.defined()) return;

  const std::int64_t head_size = kept / 2 / op.key_value_heads;
  const Problem problem{.past = sequence.past,
                        .window = op.window > 0 ? op.window : sequence.past + tokens,
                        .heads = op.heads,
                        .groups = op.key_value_heads,
                        .head_size = static_cast<int>(head_size),
                        .team = team_size(ceil_div(head_size, kWidth)),
                        .scale = op.scale};
  PlainFormats::dispatch(op.qkv.dtype(), [&]<class Format>(Format) {
    using Code = CodeOf<Format>;
    launch(context,
           {.grid = {tokens * op.heads, ceil_div(head_size, std::int64_t{problem.team} * kWidth)}, .block = kThreads},
           attend_cached<Format>, problem, op.qkv.data<Code>() + first_read, sequence.cache.data<Code>(),
           op.out.data<Code>() + first * columns_of(op.out));
  });
}

}  // namespace

void run(const Context& context, const op::CachedAttention& op) {
  std::int64_t first = 0;
  for (const op::CachedSequence& sequence : op.sequences) {
    extend_sequence(context, op, sequence, first);
    first += sequence.tokens;
  }
}

}  // namespace fp8train::cuda
