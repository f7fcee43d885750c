// CachedAttention.
#include <fmt/core.h>

#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

struct CachedSetup {
  std::int64_t past = 0;
  std::int64_t tokens = 1;
  int heads = 1;
  int key_value_heads = 1;
  std::int64_t head_size = 16;
  std::int64_t window = 0;
  Fill fill = kNormal;
  bool bare = false;
  int sequences = 1;  ///< Each has a longer past than the one before, and one more token.

  CachedSetup of_sequence(std::int64_t index) const {
    CachedSetup one = *this;
    one.past += 7 * index;
    one.tokens += index;
    return one;
  }
  std::int64_t first_seen(std::int64_t token) const {
    return window > 0 ? std::max<std::int64_t>(past + token + 1 - window, 0) : 0;
  }
};

std::string label(const CachedSetup& setup) {
  return fmt::format("{} after {} heads {}:{}x{}{} {}{}{}", setup.tokens, setup.past, setup.heads,
                     setup.key_value_heads, setup.head_size,
                     setup.window > 0 ? fmt::format(" window {}", setup.window) : "", setup.fill.name,
                     setup.bare ? " bare" : "", setup.sequences > 1 ? fmt::format(" batch {}", setup.sequences) : "");
}

/// One head's result over `seen` rows of `width` numbers, from their first key and value on.
Estimates attend(const CachedSetup& setup, const double* query, const double* key, const double* value,
                 std::int64_t seen, std::int64_t width, float scale) {
  Estimates scores;
  for (std::int64_t row = 0; row < seen; ++row)
    scores.push_back(dot(query, key + row * width, setup.head_size) * scale);
  const Estimate log_sum = log_sum_exp(scores);
  Sums sums(setup.head_size);
  for (std::int64_t row = 0; row < seen; ++row) {
    const Estimate weight = exp(scores[row] - log_sum);
    for (std::int64_t i = 0; i < setup.head_size; ++i) sums[i].add(weight * value[row * width + i]);
  }
  return totals(sums);
}

Array cache_for(Fixture& test, DType dtype, const CachedSetup& setup) {
  constexpr std::int64_t kSpareRows = 2;
  const std::int64_t width = 2 * setup.head_size * setup.key_value_heads;
  const Shape shape{setup.past + setup.tokens + kSpareRows, width};
  Values rows = test.draw({setup.past, width}, {.reach = setup.fill.reach});
  rows.resize(numel_of(shape), kNan);
  std::fill_n(rows.begin(), setup.first_seen(0) * width, kNan);  // No token may read these.
  return test.in_out(dtype, shape, rows);
}

void cached_attention(Fixture& test, DType dtype, const CachedSetup& setup) {
  const std::int64_t queries = setup.heads * setup.head_size;
  const std::int64_t keys = setup.key_value_heads * setup.head_size;
  std::int64_t tokens = 0;
  for (int index = 0; index < setup.sequences; ++index) tokens += setup.of_sequence(index).tokens;
  const Array qkv = test.input(dtype, {tokens, queries + 2 * keys}, setup.fill);
  std::vector<Array> caches;
  std::vector<op::CachedSequence> sequences;
  for (int index = 0; index < setup.sequences; ++index) {
    const CachedSetup one = setup.of_sequence(index);
    caches.push_back(cache_for(test, dtype, one));
    sequences.push_back({.cache = caches.back(), .past = one.past, .tokens = one.tokens});
  }
  const op::CachedAttention operation{.qkv = qkv,
                                      .sequences = sequences,
                                      .window = setup.window,
                                      .heads = setup.heads,
                                      .key_value_heads = setup.key_value_heads,
                                      .scale = 1 / std::sqrt(static_cast<float>(setup.head_size)),
                                      .out = setup.bare ? Tensor() : test.output(dtype, {tokens, queries})};
  test.run(operation);

  Estimates out;
  const double* row = qkv.values.data();
  for (int index = 0; index < setup.sequences; ++index) {
    const CachedSetup one = setup.of_sequence(index);
    Array& cache = caches[index];
    for (std::int64_t token = 0; token < one.tokens; ++token, row += queries + 2 * keys) {
      std::copy_n(row + queries, 2 * keys, &cache.values[(one.past + token) * 2 * keys]);
      const std::int64_t first = one.first_seen(token);
      for (int head = 0; head < setup.heads; ++head) {
        const double* key =
            &cache.values[first * 2 * keys + head / (setup.heads / setup.key_value_heads) * setup.head_size];
        const Estimates result = attend(setup, row + head * setup.head_size, key, key + keys,
                                        one.past + token + 1 - first, 2 * keys, operation.scale);
        out.insert(out.end(), result.begin(), result.end());
      }
    }
    test.expect("cache", cache, cache.exact());
  }
  if (!setup.bare) test.expect("out", operation.out, out);
}

}  // namespace

void add_cached_attention_cases(Table& table) {
  const std::vector<CachedSetup> setups{
      {.past = 3, .tokens = 0},
      {.past = 0},
      {.past = 0, .tokens = 9, .heads = 4, .key_value_heads = 2, .bare = true},
      {.past = 37, .tokens = 3, .heads = 6, .key_value_heads = 2, .head_size = 20},
      {.past = 37, .heads = 2, .key_value_heads = 2, .head_size = 128},
      {.past = 300, .heads = 2, .head_size = 1},
      {.past = 600, .tokens = 2, .heads = 4, .key_value_heads = 2, .head_size = 32},
      {.past = 10, .head_size = 300},
      {.past = 5, .fill = kZeros},
      {.past = 140, .head_size = 64, .fill = {.name = "peaked", .reach = 25}},
      {.past = 5, .tokens = 3, .heads = 2, .fill = kNanInside},
      {.past = 3, .tokens = 6, .heads = 4, .key_value_heads = 2, .window = 5},
      {.past = 9, .tokens = 2, .window = 1},
      {.past = 9, .window = 1000},
      {.past = 40, .tokens = 2, .heads = 2, .head_size = 256, .window = 19},
      {.past = 20, .heads = 2, .head_size = 512},
      {.past = 20, .head_size = 512, .window = 9},
      {.past = 0, .heads = 4, .key_value_heads = 2, .head_size = 5, .sequences = 4},
      {.past = 2, .tokens = 0, .heads = 2, .window = 6, .sequences = 3},
      {.past = 1, .tokens = 2, .bare = true, .sequences = 2},
  };
  for (const DType dtype : kPlainDTypes) {
    for (const CachedSetup& setup : setups) table.add("cached_attention", cached_attention, dtype, setup);
  }
}

}  // namespace fp8train::check
