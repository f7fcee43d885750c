#include "data/mix.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/common/random.hpp"

namespace fp8train {
namespace {

/// The other streams of DataOrder are the epochs' and hold_out()'s.
constexpr std::uint64_t kMixStream = UINT64_MAX - 1;

/// The examples from one row of a file.
struct MixedRow {
  std::int64_t first = 0;
  std::int64_t end = 0;
  std::int64_t repeats = 0;
};

void share_out_repeats(std::vector<MixedRow>& rows, double weight, RandomKey key) {
  const std::int64_t count = std::ssize(rows);
  const std::int64_t total = std::max<std::int64_t>(std::llround(weight * static_cast<double>(count)), 1);
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), std::int64_t{0});
  std::ranges::stable_sort(order, {}, [&](std::int64_t row) { return key.with(row).value; });
  for (std::int64_t rank = 0; rank < count; ++rank)
    rows[order[rank]].repeats = total / count + (rank < total % count ? 1 : 0);
}

}  // namespace

Dataset mix(const Dataset& examples, std::span<const double> weights, std::uint64_t seed) {
  std::vector<std::vector<MixedRow>> parts(weights.size());
  for (std::int64_t index = 0; index < examples.example_count(); ++index) {
    std::vector<MixedRow>& rows = parts.at(examples.part(index));
    if (rows.empty() || !examples.flags(index).continues_row) rows.push_back({.first = index});
    rows.back().end = index + 1;
  }

  std::vector<MixedRow> rows;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    share_out_repeats(parts[part], weights[part],
                      RandomKey{seed}.with(RandomUse::DataOrder).with(kMixStream).with(part));
    rows.insert(rows.end(), parts[part].begin(), parts[part].end());
  }

  std::vector<std::int64_t> chosen;
  for (std::int64_t round = 0; !rows.empty(); ++round) {
    std::erase_if(rows, [&](const MixedRow& row) { return row.repeats == round; });
    for (const MixedRow& row : rows) {
      for (std::int64_t index = row.first; index < row.end; ++index) chosen.push_back(index);
    }
  }
  return examples.select(std::move(chosen));
}

}  // namespace fp8train
