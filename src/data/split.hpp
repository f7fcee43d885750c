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

/// Equal examples form a group, and so do those from one row of a file. Holds out the whole number of groups nearest to
/// `fraction`, but at least one and not all. Which ones depends only on the seed and the number of groups. Both parts
/// keep their order, and the dropped examples count as training's. There is no validation part if there is one group.
Datasets hold_out(const LoadedDataset& all, double fraction, std::uint64_t seed);

}  // namespace fp8train
