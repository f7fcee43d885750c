// The inside of a module, and what an Engine gives the modules of its model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/host_link.hpp"
#include "core/device_array.hpp"
#include "fp8/casts.hpp"
#include "fp8train/module.hpp"
#include "kernels/common/random.hpp"
#include "nn/activation_offloader.hpp"
#include "ops/tape.hpp"
#include "ops/weight.hpp"

namespace fp8train {

struct WeightUse {
  int parameter;  ///< An index into ModelPlan::parameters.
  WeightForm form;

  bool operator==(const WeightUse& other) const = default;
};

/// What a call of a module reads of one unit. Units are numbered as in the ModelPlan.
struct UnitUse {
  int unit;
  std::vector<WeightUse> weights;
};

/// What calling a module asks of the owner of the parameters; see zero/unit_store.hpp. Calls nest.
class ParameterStore {
 public:
  virtual ~ParameterStore() = default;

  /// Fetches the weights, which may be read until release(). `backward_reads` tells whether they will be needed again.
  virtual void acquire(const UnitUse& use, Tape::Mode mode) = 0;
  virtual void release(int unit, bool backward_reads) = 0;
  /// The call of the model itself has ended.
  virtual void end_forward() = 0;

  /// Announces a recorded call, whose backward pass lies between the other two. The unit's gradient is complete when
  /// the last one finishes.
  virtual void expect_backward(int unit) = 0;
  virtual void reacquire(const UnitUse& use, bool backward_reads) = 0;
  virtual void finish_backward(int unit) = 0;
};

/// Shared by all modules of a model.
struct ModelContext {
  Device device;
  DType compute_dtype;
  bool gradient_checkpointing;
  bool activation_offloading;
  bool least_memory;  ///< At OptLevel::O4, whose users want memory more than speed.
  ParameterStore& store;
  HostLink& link;  ///< The store finishes its stores whenever a unit is released.
  Fp8Casts casts;
  ActivationOffloader offloader{link};
  /// The most rows that go through a block's MLP at once. Results depend on it, so only tests change it.
  std::int64_t mlp_chunk_rows = 16384;
  std::shared_ptr<Tape> tape = std::make_shared<Tape>();
  DeviceArray<RandomKey> step_key{device, 1};         ///< For dropout on rows that are numbered within the step.
  DeviceArray<RandomKey> micro_batch_key{device, 1};  ///< For dropout on other rows.
};

/// Where a module lies in a model.
struct ModulePlace {
  std::string name;
  std::vector<UnitUse> units;    ///< Held during a call.
  bool is_block = false;         ///< An element of a ModuleList, and so recomputed under gradient checkpointing.
  std::optional<int> fp8_layer;  ///< For a linear layer that multiplies in FP8.
};

struct detail::ModuleImpl {
  enum class Kind : std::uint8_t { Other, List, Linear, TokenEmbedding };

  ModuleBase* self = nullptr;
  Kind kind = Kind::Other;
  bool allows_fp8 = true;  ///< For a Linear.
  bool is_expert = false;  ///< A Linear whose name ends in its number among others of its kind.
  std::vector<std::pair<std::string, ModuleImpl*>> children;
  std::vector<NamedParameter> parameters;

  ModulePlace place;
  std::weak_ptr<ModelContext> owner;

  /// Throws UsageError if no Engine holds the module.
  ModelContext& context() const;
  /// Whether gradient checkpointing applies to a call that is made now.
  bool recomputes() const;
};

}  // namespace fp8train
