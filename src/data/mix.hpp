// Mixing data by weights.
#pragma once

#include <cstdint>
#include <span>

#include "data/dataset.hpp"

namespace fp8train {

/// Repeats the rows of each part of the files as often as its weight says. For a fraction, the nearest number of its
/// rows comes once more, but no part is left without any. Which rows depends only on the seed and their number. A row's
/// examples stay together. All rows come once in their order, then those that come twice, and so on.
Dataset mix(const Dataset& examples, std::span<const double> weights, std::uint64_t seed);

}  // namespace fp8train
