#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "nn/model_plan.hpp"
#include "zero/gradient_sum.hpp"

namespace fp8train {

/// Working weights on their way from any WeightSource. This rank's own elements are queued already.
struct Fetch {
  /// Work that is queued on the device after this call sees all elements.
  void wait();
  /// Waits, and lets operations read the weights.
  void finish();

  std::vector<std::pair<Tensor*, Tensor>> results;  ///< Where operations look for each, and what will be there.
  std::vector<Message> pieces;                      ///< Each rank's elements, if this one does not have them all.
  std::unique_ptr<Transfer> transfer;               ///< What brings the rest, beside the device's other work.
};

/// One parameter as operations use it: its working weights, and the FP32 scratch in which one micro-batch's gradients
/// meet before they are rounded, once.
class WorkingWeight final : public Weight {
 public:
  /// The parameter is number `index` of `shard`. `placement` must outlive the weight.
  WorkingWeight(const Placement& placement, PlannedParameter planned, std::shared_ptr<Shard> shard, int index);

  /// Fills this rank's master weights from the initialiser. Throws InputError for a non-finite value.
  void initialize(std::uint64_t seed);
  /// For a frozen parameter, after its amaxes' all-reduce: keeps its elements in working form, and drops the master.
  void freeze();

  /// Casts this rank's elements of every form that is used, and adds them to `fetch`.
  void start_fetch(Fetch& fetch);
  /// The same for one form, unless it is readable already.
  void start_fetch(WeightForm form, Fetch& fetch);
  /// Frees working weights that are not kept.
  void drop();
  /// Brings kept_transpose() up to date with the FP8 form, which must be readable.
  void refresh_transpose();

  /// Operations then add straight to `sum`, and there is no scratch.
  void bypass_scratch(GradientSum& sum) { direct_sum_ = &sum; }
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
  Tensor kept_transpose() override { return transpose_is_stale_ ? Tensor() : transpose_; }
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
    Tensor readable;         ///< Defined only while complete and up to date.
    Tensor kept;             ///< The memory that every fetch of a kept, trained weight fills.
    FrozenPart frozen;
  };

  Copy& copy_of(WeightForm form) { return form == WeightForm::Plain ? copies_.front() : copies_.back(); }
  bool wants_transpose() const;
  Tensor allocate(WeightForm form) const;
  void fetch_copy(Copy& copy, Fetch& fetch);
  /// Writes this rank's elements of `out`, and its scales.
  void write_own(const Copy& copy, const Tensor& out) const;
  void add_pieces(const Tensor& full, std::vector<Message>& pieces) const;
  Tensor elements_of(const Tensor& full, int part) const;
  Tensor read_master(BlockRange blocks) const;
  Tensor read_frozen() const;

  const Placement& placement_;
  PlannedParameter planned_;
  std::shared_ptr<Shard> shard_;
  int index_;
  int own_part_;
  std::vector<BlockRange> parts_;  ///< The blocks that each rank holds, or only one range if all hold all.
  bool trainable_;
  bool kept_;
  std::vector<Copy> copies_;  ///< One for each form that is used, the plain one first.
  Tensor transpose_;          ///< Of the FP8 copy.
  bool transpose_is_stale_ = true;
  Tensor scratch_;
  GradientSum* direct_sum_ = nullptr;
};

/// Matrices decay and follow the level. Biases and norm weights are too few to matter for memory, and stay FP32.
inline bool is_matrix(const Parameter& parameter) { return parameter.shape().size() > 1; }

}  // namespace fp8train
