#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "zero/gradient_sum.hpp"
#include "zero/managed_weight.hpp"

namespace fp8train {

/// The parameters that are gathered, reduced and updated together. The trained matrices lie in one set of flat buffers
/// and the trained vectors in another. A frozen parameter has only its working weights.
class Unit {
 public:
  /// What the units of a model share. It must outlive them.
  struct Context {
    Placement placement;
    std::uint64_t seed = 0;
    GradientKeys keys;
  };

  /// How many amaxes the constructor needs for these parameters.
  static std::int64_t count_amaxes(std::span<const PlannedParameter> parameters, const StoragePolicy& policy);

  /// Collective. Materialises the master weights, and lets each parameter find its Weight for as long as the unit
  /// lives. `ask_for_gather` must lead to start_gather().
  Unit(const Context& context, std::span<const PlannedParameter> parameters, const WeightAmaxes& amaxes,
       std::function<void()> ask_for_gather);
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  std::span<const std::shared_ptr<ManagedWeight>> weights() const { return weights_; }

  // ---- Working weights

  /// Collective where master weights are sharded. Casts this rank's elements, and sends them to the others.
  void start_gather();
  /// Drops those that are not kept.
  void release();

  // ---- Gradients

  /// Moves the weights' scratch into this rank's contribution. Returns the name of one that had any, or null.
  const std::string* store_gradients();
  /// Calls that member of each GradientSum.
  void for_gradients(void (GradientSum::*member)());
  /// Writes one sum of squares for each of measured().
  void measure_gradients(const DeviceArray<double>& squares);
  /// The trained parameters of which this rank owns a part, as indices into states().
  std::vector<int> measured() const;

  // ---- Master weights and moments

  void measure_amaxes() const;
  /// Applies the gradients. `step` is on the optimizer's device.
  void update(const DeviceArray<AdamStep>& step);
  /// Of each trained parameter.
  std::vector<ParameterState> states() const;

  /// Of all that is held now.
  std::int64_t bytes() const;

 private:
  struct Group {
    std::shared_ptr<Shard> shard;
    GradientSum gradient;
    std::vector<ManagedWeight*> weights;
  };

  std::vector<ManagedWeight*> add_weights(std::span<const PlannedParameter> parameters,
                                          const std::shared_ptr<Shard>& shard);
  void add_frozen(const PlannedParameter& planned);
  void add_trained(std::span<const PlannedParameter> parameters, const WeightAmaxes& amaxes, Shard::Options options);
  void await_arrival();
  void await_weights();

  const Context& context_;
  std::function<void()> ask_for_gather_;
  std::vector<std::shared_ptr<ManagedWeight>> weights_;
  std::vector<std::unique_ptr<Group>> groups_;  ///< The matrices' and then the vectors', where it trains any.
  bool asked_ = false;  ///< For a gather, since the last release(). A prefetched unit asks too: that fetches the next.
  std::unique_ptr<Transfer> arrival_;  ///< The last gather, until it has been waited for.
};

}  // namespace fp8train
