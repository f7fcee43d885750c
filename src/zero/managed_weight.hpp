#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "nn/model_plan.hpp"
#include "ops/weight.hpp"
#include "zero/placement.hpp"
#include "zero/shard.hpp"

namespace fp8train {

/// What stands between one parameter's state and the operations that use it: its working weights, and the FP32 scratch
/// in which one micro-batch's gradients meet before they are rounded, once.
class ManagedWeight final : public Weight {
 public:
  /// The parameter is number `index` of `shard`. `await_unit` returns once the other ranks' elements have come.
  /// `placement` must outlive the weight.
  ManagedWeight(const Placement& placement, PlannedParameter planned, std::shared_ptr<Shard> shard, int index,
                std::function<void()> await_unit);

  /// Fills this rank's master weights from the initialiser. Throws InputError for a non-finite value.
  void initialize(std::uint64_t seed);
  /// For a frozen parameter, once its amaxes are agreed: keeps its elements in working form, and drops the master.
  void freeze();

  /// Brings this rank's elements of the working weights up to date, and lists the pieces that complete them.
  void cast(std::vector<Message>& pieces);
  /// Drops working weights that are not kept.
  void release();

  /// Gradients then go straight to what `sum` returns, and there is no scratch.
  void bypass_scratch(std::function<Scratch()> sum) { direct_sum_ = std::move(sum); }
  /// Removes the scratch; not defined() if no operation wrote it.
  Tensor take_gradient() { return std::exchange(scratch_, {}); }

  /// Collective if the parameter is sharded.
  void read(std::span<float> values, std::int64_t first) const;
  const std::string& name() const { return planned_.name; }
  /// Of the working weights that are held now, apart from those that are the master itself.
  std::int64_t bytes() const;

  const Shape& shape() const override { return planned_.parameter.shape(); }
  bool trainable() const override { return trainable_; }
  Tensor values(WeightForm form) override;
  Tensor kept_transpose() override;
  Scratch gradient_scratch() override;

 private:
  /// This rank's elements of a frozen weight, and the scales of all of it.
  struct FrozenPart {
    Tensor elements;
    Tensor scales;
  };
  struct Copy {
    WeightForm form;
    bool is_master = false;  ///< An FP32 master is its own plain working weight.
    Tensor values;
    FrozenPart frozen;
  };

  bool wants_transpose() const;
  Tensor allocate(WeightForm form) const;
  /// Writes this rank's elements of `out`, and its scales.
  void write_own(const Copy& copy, const Tensor& out) const;
  void add_pieces(const Tensor& whole, std::vector<Message>& pieces) const;
  Tensor elements_of(const Tensor& whole, int part) const;
  Tensor read_master(BlockRange blocks) const;
  Tensor read_frozen() const;

  const Placement& placement_;
  PlannedParameter planned_;
  std::shared_ptr<Shard> shard_;
  int index_;
  std::function<void()> await_unit_;
  int own_part_;
  std::vector<BlockRange> parts_;  ///< The blocks that each rank holds, or only one range if all hold all.
  bool trainable_;
  bool kept_;
  std::vector<Copy> copies_;  ///< One for each form that is used, the plain one first.
  Tensor transpose_;          ///< Of the FP8 copy. It is written at its first use, when all ranks' elements have come.
  bool transpose_is_stale_ = true;
  Tensor scratch_;
  std::function<Scratch()> direct_sum_;
};

/// Matrices decay and follow the level. Biases and norm weights are too few to matter for memory, and stay FP32.
inline bool is_matrix(const Parameter& parameter) { return parameter.shape().size() > 1; }

}  // namespace fp8train
