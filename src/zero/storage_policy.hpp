// Turns a precision, a level and a ZeRO stage into independent choices of how and where state is stored.
#pragma once

#include <limits>
#include <memory>

#include "backend/host_link.hpp"
#include "comm/communicator.hpp"
#include "fp8train/options.hpp"

namespace fp8train {

/// Which of several equal parts.
struct Partition {
  int index = 0;
  int count = 1;
};

struct StateFormat {
  DType master = DType::F32;
  DType gradient = DType::F32;
  DType first_moment = DType::F32;
  DType second_moment = DType::F32;
  DType communication = DType::F32;        ///< Of one rank's contribution to a gradient.
  DType open_ended_gradient = DType::F32;  ///< Of a sum that has more micro-batches than were announced.
};

struct StoragePolicy {
  StateFormat matrices;  ///< Vectors always have the default format.
  DType compute_dtype = DType::F32;
  Scaling fp8_weight_scaling = Scaling::PerTensor;
  bool keeps_working_weights = false;  ///< Otherwise they are cast from the master on use.
  bool accumulates = false;            ///< A step has several micro-batches.
  bool offloads_optimizer = false;
  bool offloads_parameters = false;
  bool recomputes = false;
  int zero_stage = 0;
  std::int64_t bucket_elements = 0;  ///< The most of a gradient in one collective.
};

StoragePolicy storage_policy(const EngineOptions& options);

/// Where acquiring a unit fetches its working weights from.
enum class WeightSource : std::uint8_t {
  Kept,    ///< They stay on the device. Each update starts their refresh, and the next acquire waits for it.
  Master,  ///< This rank's master weights on the device: a cast.
  Host,    ///< Pinned memory: a copy of the working weights, or else of the master weights and a cast.
  Ranks,   ///< Every rank's shard, wherever that lies: a cast and an all-gather.
};

/// A policy applied to a device and its ranks. ZeRO's stages differ only in these answers.
struct Placement {
  Placement(const Device& compute_device, std::shared_ptr<Communicator> communicator, const StoragePolicy& storage);

  bool has_peers() const { return ranks->size() > 1; }
  /// Otherwise each rank keeps and updates all master weights and moments.
  bool shards_optimizer() const { return has_peers() && policy.zero_stage >= 1; }
  /// Otherwise each rank sums its micro-batches' complete gradients, and the ranks reduce-scatter once a step.
  bool shards_gradients() const { return has_peers() && policy.zero_stage >= 2; }
  /// Working weights are all-gathered for each use.
  bool shards_weights() const { return shards_optimizer() && !policy.keeps_working_weights; }
  bool offloads() const { return optimizer_home != device || parameter_home != device; }
  WeightSource weight_source() const {
    if (shards_weights()) return WeightSource::Ranks;
    if (policy.keeps_working_weights && parameter_home == device) return WeightSource::Kept;
    return offloads() ? WeightSource::Host : WeightSource::Master;
  }

  /// The part whose gradient a rank sums and measures, at every stage.
  Partition part_of(int rank) const { return {rank, ranks->size()}; }
  Partition own_part() const { return part_of(ranks->rank()); }

  Device device;
  std::shared_ptr<HostLink> link;
  /// Where matrices' master weights and moments lie between uses: the device, or its host. Vectors stay on the device.
  Device optimizer_home;
  Device parameter_home;  ///< The same for their gradients, and for the working weights that are kept.
  std::shared_ptr<Communicator> ranks;
  StoragePolicy policy;
  /// The most blocks of offloaded master weights and moments that go to the device at once.
  std::int64_t piece_blocks = std::numeric_limits<std::int64_t>::max();
};

}  // namespace fp8train
