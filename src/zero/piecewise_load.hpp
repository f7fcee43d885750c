#pragma once

#include <cstdint>
#include <vector>

#include "zero/state_tensor.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train {

/// Cuts a range into at least one piece. They are about equal, have no more than about `most` blocks, and start at
/// multiples of `granule` within the range.
std::vector<BlockRange> pieces_of(BlockRange blocks, std::int64_t most, std::int64_t granule = 1);

/// State on its way to the device, one piece ahead of its use.
class PiecewiseLoad {
 public:
  struct Piece {
    std::int64_t first_block;  ///< Within the state.
    Tensor state;
  };

  /// Starts the first piece. `placement` must outlive it.
  PiecewiseLoad(const Placement& placement, Tensor state, std::vector<BlockRange> pieces);
  /// In the placement's pieces, or in a single one if it is on the device already.
  PiecewiseLoad(const Placement& placement, const Tensor& state);

  bool done() const { return next_ == pieces_.size(); }
  /// Also starts the piece after it.
  Piece next();

 private:
  Arrival start(std::size_t piece) const;

  const Placement* placement_;
  Tensor state_;
  std::vector<BlockRange> pieces_;
  std::size_t next_ = 0;
  Arrival arrival_;
};

}  // namespace fp8train
