#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "nn/model_plan.hpp"
#include "zero/collective_order.hpp"
#include "zero/unit.hpp"

namespace fp8train {

/// All parameter state of a model, unit by unit, and its way through a step. With several ranks, every member that is
/// not const or a call of a module is collective.
class UnitStore final : public ParameterStore, private CollectiveOrder::Units {
 public:
  UnitStore(const Placement& placement, const ModelPlan& plan, std::uint64_t seed);

  void acquire(int unit) override;
  void release(int unit) override;
  void expect_backward(int unit) override;
  void finish_backward(int unit) override;

  /// `key` is the micro-batch's, and the same on all ranks. If the pass is likely to be the step's `last`, stages 0 and
  /// 1 reduce during it, as the others do during every pass.
  void begin_backward(RandomKey key, bool last);
  /// After begin_backward() of a micro-batch that was not announced; see GradientSum::widen().
  void widen_gradients();
  void end_backward();
  /// Waits for the sums that a finished pass left on their way, so that they can be dropped.
  void await_gradients();
  /// Ends calls of the model that no backward pass follows.
  void settle() { order_.settle(); }

  /// Completes the step's gradients, and measures this rank's part of them: a sum of squares for each of measured().
  const DeviceArray<double>& measure_gradients();
  /// Indices into trained_names().
  std::span<const int> measured() const { return measured_; }
  std::span<const std::string> trained_names() const { return trained_names_; }

  /// Applies the gradients, which must have been measured.
  void update(const AdamStep& step);
  /// Forgets the step's gradients, and any pass that was begun.
  void clear_step();

  /// Of each trained parameter. Call reload() after writing to them.
  std::vector<ParameterState> states() const;
  void reload();

  /// Throws UsageError for a parameter of another model.
  void read(const Parameter& parameter, std::span<float> values, std::int64_t first);
  /// Of all that is held now.
  std::int64_t bytes() const;

 private:
  struct Calls {
    int holding = 0;
    int awaiting_backward = 0;
  };

  int count() const override { return static_cast<int>(units_.size()); }
  bool gradient_is_whole(int unit) const override { return calls_[unit].awaiting_backward == 0; }
  void start_reduction(int unit) override;
  void start_gather(int unit) override { units_[unit]->start_gather(); }
  void discard(int unit) override;

  const Placement& placement() const { return context_.placement; }
  void store_gradients(int unit);
  void finish_reductions();
  void refresh_working_weights();

  Unit::Context context_;
  CollectiveOrder order_;
  WeightAmaxes amaxes_;
  std::vector<std::unique_ptr<Unit>> units_;
  std::vector<Calls> calls_;
  Unit* reducing_ = nullptr;  ///< Its gradient is on its way, while the backward pass goes on.
  bool reduced_ = false;      ///< The owners have all of the step's gradients so far.
  std::vector<std::string> trained_names_;
  std::vector<int> measured_;
  DeviceArray<double> squares_;
  DeviceArray<AdamStep> step_;
};

}  // namespace fp8train
