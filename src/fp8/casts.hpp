#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/device_array.hpp"
#include "fp8/amax_history.hpp"
#include "fp8/recipe.hpp"
#include "kernels/common/records.hpp"
#include "kernels/operations.hpp"

namespace fp8train {

/// A matrix made ready for matmuls.
struct Operand {
  Tensor rows;        ///< For sums along its rows, and along its columns too if there is no `transposed`.
  Tensor transposed;  ///< A second copy, if the scales or the backend call for one. Its rows may end in zeros.
};

struct CastRequest {
  bool columns = false;  ///< A matmul will also sum along the columns.
  bool observe = false;  ///< The cast counts towards this step's statistics.
};

/// A SwiGLU's result, or with `out_grad` the gradient of its input, which a cast computes on its way.
struct PendingSwiglu {
  Tensor in;
  Tensor out_grad;
};

/// What a linear layer reads. With `norm` it is that norm's result, which nothing else reads and which has yet to be
/// computed, so that the layer's cast can do that without storing it.
struct LayerInput {
  /// Runs the norm, if there is one.
  Tensor computed() const;

  Tensor tensor;
  std::optional<op::AddNorm> norm;
};

/// The FP8 casts of a model's linear layers under one recipe. Each layer has two sites, its input and its output's
/// gradient. Their statistics and scales lie in two device arrays, so a step moves each once.
class Fp8Casts {
 public:
  enum class Role : std::uint8_t { Input, OutputGradient };

  Fp8Casts(const Device& device, const Fp8Options& options, std::vector<std::string> layers);

  const std::vector<std::string>& layers() const { return layers_; }
  const RecipeSpec& recipe() const { return recipe_; }

  Operand cast(const LayerInput& x, int layer, Role role, const CastRequest& request) const;
  /// Whether a cast that computes its own input saves a pass. That needs a scale before the values exist.
  bool fuses(int layer, Role role) const;
  /// Only where fuses().
  Operand cast(const PendingSwiglu& swiglu, int layer, Role role, const CastRequest& request) const;

  /// A plain weight, or its transpose, for sums along the result's rows. Only if the recipe casts_weights_on_use().
  Tensor cast_weight(const Tensor& weight, bool transposed) const;

  /// Clears the statistics and puts the histories' scales in force.
  void begin_step(double loss_scale);
  /// What this step's casts have seen, by site.
  const DeviceArray<CastStats>& pending() const { return pending_; }
  /// Adds the statistics of a step that was not skipped to the histories.
  void commit(std::span<const CastStats> stats);

  /// Names the first layer that cast a non-finite tensor in this role, in the order of its pass.
  std::optional<std::string> first_non_finite(std::span<const CastStats> stats, Role role) const;

  /// Otherwise they stay empty.
  bool keeps_histories() const { return recipe_.delayed && !layers_.empty(); }
  const AmaxHistory& history(int layer, Role role) const { return histories_.at(site(layer, role)); }
  /// Replaces all histories, by layer and then by role. They come into force with the next begin_step().
  void restore(std::vector<AmaxHistory> histories) { histories_ = std::move(histories); }

 private:
  const OperandFormat& format_of(Role role) const { return role == Role::Input ? recipe_.input : recipe_.gradient; }
  static std::int64_t site(int layer, Role role) { return 2 * std::int64_t{layer} + static_cast<int>(role); }
  /// Histories hold gradients' amaxes without the loss scale, so that a change of it does not outdate them.
  double history_factor(std::size_t site) const;
  /// The cast of what is made from `in` and has the given shape, with its outputs allocated.
  op::Quantize plan(const Tensor& in, const Shape& shape, int layer, Role role, const CastRequest& request) const;
  Tensor amax_for(const Tensor& matrix, std::int64_t site) const;

  RecipeSpec recipe_;
  std::vector<std::string> layers_;
  std::vector<AmaxHistory> histories_;
  DeviceArray<CastStats> pending_;
  Tensor ranges_;
  double loss_scale_ = 1;
};

}  // namespace fp8train
