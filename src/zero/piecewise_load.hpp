#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "zero/state_tensor.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train {

/// The equal pieces in which some blocks pass through the device if they are `offloaded`. There is at least one.
std::vector<BlockRange> pieces_of(BlockRange blocks, const Placement& placement, bool offloaded);

/// State on its way to the device, one piece ahead of its use. State that is there already is a single piece.
class PiecewiseLoad {
 public:
  struct Piece {
    std::int64_t first_block;  ///< Within the state.
    Tensor state;
  };

  /// Starts the first piece. `placement` must outlive it.
  PiecewiseLoad(const Placement& placement, Tensor state);

  /// Starts the piece after it. Nothing at the end.
  std::optional<Piece> next();

 private:
  Arrival start(std::size_t piece) const;

  const Placement* placement_;
  Tensor state_;
  std::vector<BlockRange> pieces_;
  std::size_t next_ = 0;
  Arrival arrival_;
};

}  // namespace fp8train
