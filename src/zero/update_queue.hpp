#pragma once

#include <array>
#include <deque>
#include <vector>

#include "kernels/operations.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train {

/// One launch of a step's update. Its state and gradients may be offloaded.
struct UnitUpdate {
  int unit;
  op::AdamW adamw;
};

/// The part of a step's update that has yet to run. Offloaded state passes through the device: while one piece is
/// updated, the next is on its way in, and then that one on its way out.
class UpdateQueue {
 public:
  /// `placement` must outlive it.
  explicit UpdateQueue(const Placement& placement) : placement_(placement) {}

  /// Takes launches in the order of their units, and starts to load the first piece.
  void start(const std::vector<UnitUpdate>& launches);
  /// Runs the launches of this unit and of all before it.
  void run_through(int unit);

 private:
  /// Launches of one unit, with no more than Placement::piece_blocks between them unless there is only one.
  struct Piece {
    int unit;
    std::int64_t blocks = 0;
    std::vector<op::AdamW> launches;
    std::vector<std::array<Arrival, 4>> arrivals;  ///< For each launch; empty until the loads have started.
  };

  void start_loads(Piece& piece) const;
  void run(Piece& piece) const;

  const Placement& placement_;
  std::deque<Piece> pieces_;
};

}  // namespace fp8train
