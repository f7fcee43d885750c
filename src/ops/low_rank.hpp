#pragma once

#include <cstdint>

#include "ops/tape.hpp"
#include "ops/weight.hpp"

namespace fp8train {

/// One or more adapters scale·B·A of equal rank, each for its own run of a layer's outputs.
struct LowRank {
  Weight* a = nullptr;  ///< [adapters × rank, in_features], one A below the other.
  Weight* b = nullptr;  ///< [the runs' outputs, rank], likewise.
  std::int64_t out_features = 0;
  Tensor scale;  ///< F32 [1].
  /// I32 [out_features × adapters]: the row of `b` that each output takes from each adapter, or -1. It spreads the Bs
  /// into one block-diagonal matrix, so that all adapters together pass over each activation once. Not defined if
  /// `b` is that matrix already.
  Tensor rows_of_b;
};

/// [..., in_features] to [..., out_features], with zeros for the outputs that are in no run.
Tensor low_rank(Tape& tape, const LowRank& layer, const Tensor& x);

}  // namespace fp8train
