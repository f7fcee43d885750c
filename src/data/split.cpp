#include "data/split.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "data/hash.hpp"
#include "kernels/common/random.hpp"

namespace fp8train {
namespace {

/// The other streams of DataOrder are the epochs'.
constexpr std::uint64_t kSplitStream = UINT64_MAX;

/// For each example, the first of its group.
std::vector<std::int64_t> group_leaders(const Dataset& examples) {
  std::vector<std::int64_t> leaders(examples.example_count());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](std::int64_t index) {
    while (leaders[index] != index) index = leaders[index] = leaders[leaders[index]];
    return index;
  };
  const auto unite = [&](std::int64_t a, std::int64_t b) {
    const auto [first, second] = std::minmax({leader_of(a), leader_of(b)});
    leaders[second] = first;
  };

  std::vector<std::pair<std::uint64_t, std::int64_t>> by_tokens;
  for (std::int64_t index = 0; index < std::ssize(leaders); ++index) {
    by_tokens.emplace_back(data::hash_after(0, examples.example(index).input_ids), index);
    if (index > 0 && examples.flags(index).continues_row) unite(index - 1, index);
  }
  std::ranges::sort(by_tokens);
  for (std::size_t i = 1; i < by_tokens.size(); ++i) {
    if (by_tokens[i - 1].first == by_tokens[i].first) unite(by_tokens[i - 1].second, by_tokens[i].second);
  }
  for (std::int64_t& leader : leaders) leader = leader_of(leader);
  return leaders;
}

/// Each is taken with the chance of those still needed among those still to come.
std::vector<bool> choose(std::int64_t count, std::int64_t total, std::uint64_t seed) {
  const RandomKey key = RandomKey{seed}.with(RandomUse::DataOrder).with(kSplitStream);
  std::vector<bool> is_taken;
  for (std::int64_t index = 0; index < total; ++index) {
    is_taken.push_back(std::cmp_less(key.with(index).value % (total - index), count));
    if (is_taken.back()) --count;
  }
  return is_taken;
}

}  // namespace

Datasets hold_out(const LoadedDataset& all, double fraction, std::uint64_t seed) {
  // Each leader is replaced by the number of its group.
  std::vector<std::int64_t> groups = group_leaders(all.examples);
  std::int64_t total = 0;
  for (std::int64_t index = 0; index < std::ssize(groups); ++index)
    groups[index] = groups[index] == index ? total++ : groups[groups[index]];
  if (total < 2) return {.train = all};
  const std::vector<bool> is_held =
      choose(std::clamp<std::int64_t>(std::llround(fraction * static_cast<double>(total)), 1, total - 1), total, seed);

  std::vector<std::int64_t> kept;
  std::vector<std::int64_t> held;
  for (std::int64_t index = 0; index < std::ssize(groups); ++index)
    (is_held[groups[index]] ? held : kept).push_back(index);

  const std::int64_t count = std::ssize(held);
  const std::int64_t truncated =
      std::ranges::count_if(held, [&](std::int64_t i) { return all.examples.flags(i).is_truncated; });
  Datasets parts{.train = all, .validation = all};
  parts.train.examples = all.examples.select(std::move(kept));
  parts.train.counts.read -= count;
  parts.train.counts.used -= count;
  parts.train.counts.truncated -= truncated;
  parts.validation->examples = all.examples.select(std::move(held));
  parts.validation->counts = {.read = count, .used = count, .truncated = truncated};
  return parts;
}

}  // namespace fp8train
