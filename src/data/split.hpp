// Holding examples out for validation.
#pragma once

#include <cstdint>
#include <optional>

#include "data/load_dataset.hpp"

namespace fp8train {

struct Datasets {
  LoadedDataset train;
  std::optional<LoadedDataset> validation;
};

/// Rows that give equal examples form a group. Holds out the number of groups nearest to `fraction`, but at least
/// one and not all, and no example that is also trained on. Which groups depends only on the seed and their number.
/// Both parts keep their order, and the dropped examples count as training's. There is no validation part if none is
/// left. With `pairs`, as in DatasetOptions, all pairs of one prompt form a group.
Datasets hold_out(const LoadedDataset& all, double fraction, std::uint64_t seed, bool pairs = false);

/// Makes a row of each two examples, and counts those as one.
void group_into_pairs(LoadedDataset& data);

}  // namespace fp8train
