#pragma once

#include <deque>
#include <map>
#include <vector>

#include "comm/communicator.hpp"

namespace fp8train {

/// One order in which all ranks fetch units and reduce-scatter their gradients, known ahead so that they can prefetch.
///
/// At the start of a pass each rank proposes the units that it will need. For a forward pass those are the ones that it
/// needed the last time, and at first the model's in the order of registration. For a backward pass they are the
/// recorded calls, reversed. If the proposals are equal, as they are for a model with a fixed order, the hosts do not
/// talk again during the pass. Otherwise only each rank's next unit is fetched, and they propose again.
///
/// Every rank takes every turn, also for a unit that it does not need, and proposes only when none is left. So a wrong
/// prediction wastes fetches, but cannot put the ranks out of step. A rank that fetches from its host
/// alone has an order of its own.
class FetchOrder {
 public:
  static constexpr int kNoUnit = -1;

  struct Turn {
    int unit;            ///< To fetch; kNoUnit ends a pass.
    int first_complete;  ///< The gradients of this unit and all later ones may be reduce-scattered then.

    bool operator==(const Turn& other) const = default;
  };

  /// `ranks` must outlive it.
  FetchOrder(Communicator& ranks, std::vector<int> registration_order);

  /// Call once before the turns for a unit that this rank needs.
  void request(int unit);
  /// Removes the next turn. Collective if none is left: this rank then proposes `wanted` and what it expects after it.
  Turn next(const Turn& wanted);
  /// The unit of the turn after that, or of one that is `skipped` turns later, to prefetch; kNoUnit if there is none
  /// yet.
  int upcoming(std::size_t skipped = 0) const { return skipped < turns_.size() ? turns_[skipped].unit : kNoUnit; }
  /// Whether other ranks cannot go on until this one has taken the remaining turns.
  bool others_are_waiting() const { return ranks_differ_ && !turns_.empty(); }

  void end_forward();

  /// A stack of the turns that the backward pass will need.
  void push_backward(const Turn& turn) { backward_.push_back(turn); }
  void pop_backward() { backward_.pop_back(); }
  /// The backward pass will need other turns too, so the ranks must propose one at a time.
  void mark_backward_unpredictable() { backward_is_known_ = false; }
  void begin_backward();
  /// Forgets the turns of a pass that has ended or failed.
  void clear();

 private:
  /// The units that a forward pass needed.
  struct Path {
    std::vector<int> units;
    int changes = 0;  ///< Passes in a row that differed from the one before.
  };

  std::vector<Turn> propose(const Turn& wanted) const;
  void merge_proposals(const std::vector<std::vector<Turn>>& proposals);

  Communicator& ranks_;
  std::deque<Turn> turns_;  ///< The same on all ranks, though each may have taken more or fewer so far.
  bool ranks_differ_ = false;
  std::map<int, Path> paths_;  ///< The last one that started with each unit.
  std::vector<int> forward_;   ///< Of this pass, so far.
  std::vector<Turn> backward_;
  bool backward_is_known_ = true;
  bool in_backward_ = false;
};

}  // namespace fp8train
