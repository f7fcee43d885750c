#include "data/split.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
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

/// Pairs are in one group if they have the same prompt, whose hash then stands for both answers. Data sets often
/// compare each answer to a prompt with several others.
Groups group_pairs(const Dataset& examples) {
  Groups groups;
  std::unordered_map<std::uint64_t, std::int64_t> by_hash;
  for (std::int64_t first = 0; first < examples.example_count(); first += 2) {
    auto [prompt, labels] = examples.example(first);
    prompt.resize(std::ranges::find_if(labels, [](TokenId label) { return label != kIgnoreLabel; }) - labels.begin());
    const std::uint64_t hash = data::hash_after(0, prompt);
    groups.hashes.resize(first + 2, hash);
    groups.numbers.resize(first + 2, by_hash.try_emplace(hash, std::ssize(by_hash)).first->second);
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

Datasets hold_out(const LoadedDataset& all, double fraction, std::uint64_t seed, bool pairs) {
  const auto [hashes, groups, total] = pairs ? group_pairs(all.examples) : group_rows(all.examples);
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

void group_into_pairs(LoadedDataset& data) {
  std::vector<std::int64_t> examples(data.examples.example_count());
  std::iota(examples.begin(), examples.end(), 0);
  std::vector<std::int64_t> row_starts;
  for (std::int64_t start = 0; start <= std::ssize(examples); start += 2) row_starts.push_back(start);
  data.examples = data.examples.select(std::move(examples), std::move(row_starts));
  for (std::int64_t* count : {&data.counts.read, &data.counts.used, &data.counts.dropped, &data.counts.truncated})
    *count /= 2;
}

}  // namespace fp8train
