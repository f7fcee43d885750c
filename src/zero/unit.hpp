#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "zero/working_weight.hpp"

namespace fp8train {

/// The state of some trained parameters, which lie end to end.
struct FlatBuffers {
  std::shared_ptr<Shard> shard;
  GradientSum gradient;
  std::vector<WorkingWeight*> weights;  ///< In the order of the shard's layout.
  bool are_matrices;
};

/// The parameters that are fetched, reduce-scattered and updated together. The trained matrices lie in one set of flat
/// buffers and the trained vectors in another. A frozen parameter has only its working weights.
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
  /// lives.
  Unit(const Context& context, std::span<const PlannedParameter> parameters, const Tensor& amaxes);
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  /// The matrices' and then the vectors', where it trains any.
  std::list<FlatBuffers>& buffers() { return buffers_; }

  /// Collective where master weights are sharded. Casts this rank's elements of the working weights that are kept, and
  /// starts their all-gather. Those that are kept on the host are sent there at once.
  Fetch start_refresh();
  /// The same for those that are not kept on the device.
  Fetch start_fetch();
  /// As WorkingWeight's.
  bool is_resident() const;
  void prefetch();
  void cancel_prefetch();
  void drop();

  /// Moves the weights' scratch into this rank's contribution. Returns the name of one that had any, or null.
  const std::string* store_gradients();

 private:
  Fetch gathering(Fetch fetch) const;
  std::vector<WorkingWeight*> add_weights(std::span<const PlannedParameter> parameters,
                                          const std::shared_ptr<Shard>& shard);
  void add_frozen(const PlannedParameter& planned);
  void add_trained(std::span<const PlannedParameter> parameters, const Tensor& amaxes, const StateFormat& format);

  const Context& context_;
  std::vector<std::shared_ptr<WorkingWeight>> weights_;
  std::list<FlatBuffers> buffers_;
};

}  // namespace fp8train
