#pragma once

#include <map>
#include <utility>

#include "comm/communicator.hpp"

namespace fp8train {

/// Makes all ranks start their units' collectives in one order, whichever units each of them uses.
///
/// Gradients are reduced from the last unit to the first, each as soon as it and all later ones are whole. A unit that
/// a rank did not use is whole from the start. Up to stage 2 nothing else travels during a pass, so that is all.
///
/// At stage 3 gathers come in between, when and if a model's code asks for them. So a rank that needs a unit, or has
/// come to the end of its pass, casts a vote: two integers, from host to host, for which no device waits. All ranks
/// then gather what any has asked for, and reduce what all have finished. They also prefetch the unit that came next
/// the last time.
class CollectiveOrder {
 public:
  /// What is being ordered.
  class Units {
   public:
    virtual ~Units() = default;

    virtual int count() const = 0;
    /// Whether this rank's backward pass is done with the unit.
    virtual bool gradient_is_whole(int unit) const = 0;
    virtual void start_reduction(int unit) = 0;
    virtual void start_gather(int unit) = 0;
    /// The working weights that were gathered are of no further use, unless a call holds them.
    virtual void discard(int unit) = 0;
  };

  /// Both references must outlive it.
  CollectiveOrder(Units& units, Communicator& ranks, bool gathers) : units_(units), ranks_(ranks), gathers_(gathers) {}

  /// Returns once the unit's gather has started.
  void gather(int unit) { vote(unit); }
  /// Such a unit must be kept for the next gather().
  bool is_prefetched(int unit) const { return unit == prefetched_; }

  /// From here on, until settle(), every unit is reduced once.
  void begin_reductions() { unreduced_ = units_.count(); }
  /// Call when a gradient has become whole.
  void advance();
  /// Whether a unit's gradient has left already.
  bool is_reduced(int unit) const { return unreduced_ != kNone && unit >= unreduced_; }

  /// Ends this rank's pass, whose gradients must all be whole, and serves the others until they have ended theirs.
  void settle();
  /// Forgets a pass that failed.
  void reset();

 private:
  static constexpr int kNone = -1;

  /// Returns whether any rank wanted a unit.
  bool vote(int wanted);
  /// Notes that `unit` was asked for, and returns the one that is likely to follow.
  int predict_after(int unit);
  /// The least unit from which on all are whole.
  int first_whole() const;
  void reduce_down_to(int unit);

  Units& units_;
  Communicator& ranks_;
  bool gathers_;
  int unreduced_ = kNone;  ///< How many of the first units have yet to be reduced; kNone outside reductions.
  int prefetched_ = kNone;
  /// The last two units that were asked for. Two tell the forward pass from the backward one.
  std::pair<int, int> recent_{kNone, kNone};
  std::map<std::pair<int, int>, int> successors_;
};

}  // namespace fp8train
