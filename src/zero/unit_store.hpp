#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "zero/fetch_order.hpp"
#include "zero/unit.hpp"
#include "zero/update_queue.hpp"

namespace fp8train {

/// All parameter state of a model, unit by unit, and its way through a step. With several ranks, every member that is
/// not const or a call of a module is collective.
///
/// Gradients are reduce-scattered from the last unit to the first, each as soon as it and all later ones are complete.
/// That of a unit which a rank did not use is complete from the start, and zero.
class UnitStore final : public ParameterStore {
 public:
  UnitStore(const Placement& placement, const ModelPlan& plan, std::uint64_t seed);

  const Placement& placement() const { return context_.placement; }
  std::deque<Unit>& units() { return units_; }

  // ---- Calls of modules

  void acquire(const UnitUse& use, Tape::Mode mode) override;
  void release(int unit, bool backward_reads) override;
  void end_forward() override { order_.end_forward(); }
  void expect_backward(int unit) override { ++calls_[unit].awaiting_backward; }
  void reacquire(const UnitUse& use, bool backward_reads) override;
  void finish_backward(int unit) override;
  /// Ends calls that no backward pass follows yet, and serves the other ranks until they have ended theirs. It also
  /// finishes the update.
  void settle();

  // ---- A micro-batch's gradients

  /// `key` is the micro-batch's, and the same on all ranks. If the pass is likely to be the step's `last`, stages 0 and
  /// 1 reduce-scatter during it, as the others do during every pass.
  void begin_backward(RandomKey key, bool last);
  /// After begin_backward() of a micro-batch that was not announced; see GradientSum::widen().
  void widen_gradients();
  /// In place of a recorded call: the unit's gradient scratch has been written, and so has that of all later units.
  void reduce_gradients(int unit);
  void end_backward();

  // ---- The step

  /// Completes the step's gradients, and measures this rank's part of them.
  const DeviceArray<double>& measure_gradients();
  /// Turns those measurements into a sum of squares for each of trained_names().
  std::vector<double> squares_by_parameter(std::span<const double> measurements) const;
  std::span<const std::string> trained_names() const { return trained_names_; }

  /// Updates every shard, and refreshes the working weights. If this rank updates all of an offloaded state by itself,
  /// each unit's turn comes only before its next use, so that the copies hide behind the next forward pass.
  void update(const std::vector<UnitUpdate>& launches);
  /// Waits for what finished passes left in flight, so that clear_step() can drop it.
  void await_transfers();
  /// Forgets the step's gradients, and any pass that was begun.
  void clear_step();

  // ---- Between steps

  /// Of each trained parameter. Call reload() after writing to them.
  std::vector<ParameterState> states();
  void reload();
  /// Throws UsageError for a parameter of another model.
  void read(const Parameter& parameter, std::span<float> values, std::int64_t first);
  /// Of all that is held now.
  std::int64_t bytes() const;

 private:
  static constexpr int kNoUnit = FetchOrder::kNoUnit;

  struct Calls {
    int holding = 0;
    int awaiting_backward = 0;
    bool fetched = false;
  };

  int unit_count() const { return static_cast<int>(units_.size()); }
  void fetch(const UnitUse& use);
  /// Takes turns until the one for `wanted`, which is kNoUnit at the end of a pass.
  Fetch fetch_in_order(int wanted);
  Fetch fetch_from_host(int unit);
  /// Starts what a later fetch needs from the host, in place of any other unit's.
  void prefetch_from_host(int unit);
  /// Frees a unit's working weights, unless a call holds them.
  void drop(int unit);

  /// The first unit from which on no gradient awaits a backward pass.
  int first_complete() const;
  void store_gradients(int unit);
  void reduce_down_to(int unit);
  /// Takes each reduce-scatter in flight one hop further, which for most is the last.
  void advance_in_flight();
  void finish_reductions();
  void offload_gradients(int unit);

  /// Catches up on a deferred update.
  void update_through(int unit);
  void finish_update();
  void begin_new_weights();
  void refresh_all();

  Unit::Context context_;
  /// Of all trained master weights. One array serves every shard, so that one collective a step replicates them.
  Tensor amaxes_;
  std::deque<Unit> units_;
  std::vector<WorkingWeight*> weights_;  ///< In the order of the plan.
  std::vector<FlatBuffers*> buffers_;
  std::vector<Calls> calls_;

  std::shared_ptr<Communicator> fetching_ranks_;  ///< Those that must fetch in one order.
  FetchOrder order_;
  std::optional<Fetch> prefetch_;  ///< Of the order's next turn.
  int loading_ = kNoUnit;          ///< Its weights are on their way from the host.
  std::vector<Fetch> refreshes_;   ///< Of each unit's kept weights, since the last update.
  /// The last one of a recorded forward pass stays fetched, since the backward pass starts with it.
  int last_unit_ = kNoUnit;

  UpdateQueue updates_{context_.placement};
  int updated_;  ///< How many of the first units have had the last update.

  std::optional<int> unreduced_;  ///< During reduce-scatters, how many of the first units have yet to start theirs.
  int reducing_ = kNoUnit;        ///< Its gradient is in flight, while the backward pass goes on.
  int relayed_ = kNoUnit;         ///< The one before, whose sums are on their way between nodes.
  bool reduced_ = false;          ///< The owners have all of the step's gradients so far.

  std::vector<std::string> trained_names_;
  std::vector<int> measured_;  ///< For each of `squares_`, an index into `trained_names_`.
  DeviceArray<double> squares_;
};

}  // namespace fp8train
