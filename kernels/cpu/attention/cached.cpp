// Attention of a few new tokens against their caches. A task is one query head of one token.
#include <cstring>

#include "kernels/common/exponential.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/prefetcher.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// Where a new token's sequence is cached, and how many rows it has there, with the token's own.
struct CachedToken {
  std::byte* cache;
  std::int64_t end;
};

/// Copies the keys and values, which are the ends of qkv's rows.
void append(const Context& context, const op::CachedAttention& op, const CachedToken* tokens, std::int64_t kept) {
  const Extent extent = extent_of(op.qkv);
  const std::byte* const qkv = op.qkv.data<std::byte>();
  const std::int64_t row_bytes = extent.columns * size_of(op.qkv.dtype());
  const std::int64_t kept_bytes = kept * size_of(op.qkv.dtype());
  parallel_for(context, extent.rows, grain_for(kept), [&](const Chunk& chunk) {
    for (std::int64_t row = chunk.begin; row < chunk.end; ++row) {
      std::memcpy(tokens[row].cache + (tokens[row].end - 1) * kept_bytes, qkv + (row + 1) * row_bytes - kept_bytes,
                  kept_bytes);
    }
  });
}

void softmax(float* scores, std::int64_t count) {
  const float peak = *std::max_element(scores, scores + count);
  for (std::int64_t i = 0; i < count; ++i) scores[i] = exp_nonpositive(scores[i] - peak);
  const float inverse = 1 / sum_over(count, [&](std::int64_t i) { return scores[i]; });
  for (std::int64_t i = 0; i < count; ++i) scores[i] *= inverse;
}

/// The keys or the values of one head.
template <DType D>
struct CachedRows {
  const Stored<D>* data;
  std::int64_t stride;
  std::int64_t count;
  std::int64_t size;

  FP8TRAIN_INLINE Floats vector(std::int64_t row, std::int64_t first) const {
    return load<D>(data + row * stride + first, size - first);
  }
};

/// The weights have pushed the cache out to memory, and its rows lie too far apart for the CPU to fetch them ahead.
/// So this asks for later keys, and for the values.
template <DType D>
void score(const float* query, const CachedRows<D> keys, const CachedRows<D> values, float scale, float* scores) {
  constexpr std::int64_t kRowsAhead = 16;
  for (std::int64_t row = 0; row < keys.count; ++row) {
    const auto key = reinterpret_cast<std::uintptr_t>(keys.data + row * keys.stride);
    const auto value = reinterpret_cast<std::uintptr_t>(values.data + row * keys.stride);
    for (std::int64_t byte = 0; byte < keys.size * size_of(D); byte += kLineBytes) {
      prefetch(key + kRowsAhead * keys.stride * size_of(D) + byte);
      prefetch(value + byte);
    }
    Floats sum{};
    for (std::int64_t i = 0; i < keys.size; i += kLanes) sum = multiply_add(load(query + i), keys.vector(row, i), sum);
    scores[row] = scale * sum_lanes(sum);
  }
}

constexpr int kVectors = 4;

/// Writes a multiple of kVectors vectors.
template <DType D>
void sum_weighted(const float* weights, const CachedRows<D> values, float* sums) {
  for (std::int64_t first = 0; first < values.size; first += kVectors * kLanes) {
    Floats part[kVectors] = {};
    for (std::int64_t row = 0; row < values.count; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const std::int64_t i = first + v * kLanes;
        if (i < values.size) part[v] = multiply_add(broadcast(weights[row]), values.vector(row, i), part[v]);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) store(sums + first + v * kLanes, part[v]);
  }
}

}  // namespace

void run(const Context& context, const op::CachedAttention& op) {
  const Extent extent = extent_of(op.qkv);
  const std::int64_t groups = op.key_value_heads;
  const std::int64_t size = extent.columns / (op.heads + 2 * groups);
  const std::int64_t stride = 2 * groups * size;
  const Scratch<CachedToken> tokens(context, extent.rows);
  std::int64_t row = 0;
  std::int64_t length = 0;
  for (const op::CachedSequence& sequence : op.sequences) {
    for (std::int64_t i = 1; i <= sequence.tokens; ++i)
      tokens[row++] = {.cache = sequence.cache.data<std::byte>(), .end = sequence.past + i};
    length = std::max(length, sequence.past + sequence.tokens);
  }
  append(context, op, tokens.data(), stride);
  if (!op.out.defined()) return;

  const Elements qkv(op.qkv);
  const Elements out(op.out);
  const std::int64_t window = op.window > 0 ? std::min(op.window, length) : length;
  const WorkerRows head_rows(context, round_up(size, kVectors * kLanes));
  const WorkerRows score_rows(context, window);

  parallel_for(context, extent.rows * op.heads, grain_for(4 * size * window), [&](const Chunk& chunk) {
    float* const features = head_rows.of(chunk);  // The query, and then the result.
    float* const scores = score_rows.of(chunk);
    for (std::int64_t item = chunk.begin; item < chunk.end; ++item) {
      const std::int64_t token = item / op.heads;
      const std::int64_t head = item % op.heads;
      const std::int64_t group = head / (op.heads / groups);
      const std::int64_t end = tokens[token].end;
      const std::int64_t seen = std::min(end, window);
      qkv.read(token * extent.columns + head * size, size, features);
      std::fill(features + size, features + round_up(size, kLanes), 0.0F);
      with_plain_dtype(qkv.dtype(), [&]<DType D>() {
        const auto* cache = reinterpret_cast<const Stored<D>*>(tokens[token].cache);
        const CachedRows<D> keys{cache + (end - seen) * stride + group * size, stride, seen, size};
        const CachedRows<D> values{keys.data + groups * size, stride, seen, size};
        score(features, keys, values, op.scale, scores);
        softmax(scores, seen);
        sum_weighted(scores, values, features);
      });
      out.write(item * size, size, features);
    }
  });
}

FP8TRAIN_CPU_END
