#include "data/split.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "data/hash.hpp"
#include "kernels/common/random.hpp"

namespace fp8train {
namespace {

/// The other streams of DataOrder are the epochs'.
constexpr std::uint64_t kSplitStream = UINT64_MAX;

struct Groups {
  std::vector<std::uint64_t> hashes;  ///< Of each example's tokens.
  std::vector<std::int64_t> numbers;  ///< Of each example's group, in the order of their first rows.
  std::int64_t count = 0;
};

/// Rows of a file are in one group if they give the same examples.
Groups group_rows(const Dataset& examples) {
  Groups groups;
  std::unordered_map<std::uint64_t, std::int64_t> by_hash;
  for (std::int64_t first = 0, end = 0; first < examples.example_count(); first = end) {
    do {
      groups.hashes.push_back(data::hash_after(0, examples.example(end++).input_ids));
    } while (end < examples.example_count() && examples.flags(end).continues_row);
    const std::vector<std::uint64_t> of_row(groups.hashes.begin() + first, groups.hashes.end());
    const auto group = by_hash.try_emplace(data::hash_after(0, of_row), std::ssize(by_hash)).first;
    groups.numbers.resize(end, group->second);
  }
  groups.count = std::ssize(by_hash);
  return groups;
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
  const auto [hashes, groups, total] = group_rows(all.examples);
  if (total < 2) return {.train = all};
  const std::vector<bool> is_held =
      choose(std::clamp<std::int64_t>(std::llround(fraction * static_cast<double>(total)), 1, total - 1), total, seed);

  // Different conversations that are split may begin with the same example.
  std::unordered_set<std::uint64_t> trained;
  for (std::size_t index = 0; index < hashes.size(); ++index)
    if (!is_held[groups[index]]) trained.insert(hashes[index]);
  std::vector<std::int64_t> kept;
  std::vector<std::int64_t> held;
  for (std::int64_t index = 0; index < std::ssize(hashes); ++index)
    (trained.contains(hashes[index]) ? kept : held).push_back(index);
  if (held.empty()) return {.train = all};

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
