#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "nn/model_plan.hpp"
#include "zero/gradient_sum.hpp"
#include "zero/streamed_table.hpp"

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

  /// Until start_refresh(), nothing may read the weight.
  void await_update() { awaits_update_ = trainable_; }
  /// After an update: casts this rank's elements of the working weights that are kept, and adds them to `fetch`.
  void start_refresh(Fetch& fetch);
  /// After that fetch has finished: starts their way to the host, if they are kept there.
  void offload();

  /// Whether all its working weights stay on the device, so that a fetch has nothing to do.
  bool is_resident() const;
  /// Starts to load whatever a fetch will need from the host. It involves no other rank.
  void prefetch();
  void cancel_prefetch();
  /// Writes this rank's elements of every form that is not kept on the device, and adds them to `fetch`.
  void start_fetch(Fetch& fetch);
  /// The same for one form, unless it is readable already.
  void start_fetch(WeightForm form, Fetch& fetch);
  /// Frees working weights that are not kept on the device.
  void drop();
  /// Brings kept_transpose() up to date with the FP8 form, which must be readable.
  void refresh_transpose();

  /// Operations then add straight to `sum`, and there is no scratch.
  void bypass_scratch(GradientSum& sum) { direct_sum_ = &sum; }
  /// Moves this micro-batch's gradient to `sum`. Returns whether any operation wrote one.
  bool store_gradient(GradientSum& sum);
  void drop_gradient();

  /// Collective if the parameter is sharded.
  void read(std::span<float> values, std::int64_t first) const;
  const Parameter& parameter() const { return planned_.parameter; }
  const std::string& name() const { return planned_.name; }
  /// Of the working weights that are held now, apart from those that are the master itself.
  std::int64_t bytes() const;

  const Shape& shape() const override { return planned_.parameter.shape(); }
  bool trainable() const override { return trainable_; }
  Tensor values(WeightForm form) override;
  Tensor kept_transpose() override { return transpose_is_stale_ ? Tensor() : transpose_; }
  Scratch gradient_scratch() override;
  LookupTable* streamed_table() override { return table_.get(); }

 private:
  /// This rank's elements of a working weight, and the scales of all of it.
  struct Part {
    Tensor elements;
    Tensor scales;
  };
  /// What a fetch needs from the host.
  struct Prefetch {
    Tensor full;
    Arrival elements;
    Arrival scales;
    std::optional<PiecewiseLoad> master;  ///< If nothing is stored.
  };
  struct Copy {
    WeightForm form;
    bool is_master = false;  ///< An FP32 master is its own plain working weight.
    Tensor readable;         ///< Defined only while complete and up to date.
    Tensor kept;             ///< All of it, on `home_`. Each refresh of a trained weight fills it.
    Part frozen;             ///< Of a frozen weight that is sharded, on `home_`.
    std::optional<Prefetch> prefetch;
  };

  Copy& copy_of(WeightForm form) { return form == WeightForm::Plain ? copies_.front() : copies_.back(); }
  bool is_resident(const Copy& copy) const { return copy.is_master || (kept_ && home_ == placement_.device); }
  bool wants_transpose() const;
  Tensor allocate(WeightForm form, const Device& device) const;
  Tensor stored_copy(const Tensor& tensor) const;
  Prefetch start_loads(const Copy& copy) const;
  /// A working weight with this rank's elements and all scales.
  Tensor own_elements(const Copy& copy, Prefetch loads) const;
  void fetch_copy(Copy& copy, Fetch& fetch);
  void add_pieces(const Tensor& full, std::vector<Message>& pieces) const;
  Tensor elements_of(const Tensor& full, int part) const;
  Tensor read_master(BlockRange blocks) const;
  Tensor read_frozen(std::int64_t first, std::int64_t end) const;

  const Placement& placement_;
  PlannedParameter planned_;
  std::shared_ptr<Shard> shard_;
  int index_;
  int own_part_;
  std::vector<BlockRange> parts_;  ///< The blocks that each rank holds, or only one range if all hold all.
  bool trainable_;
  bool kept_;
  bool awaits_update_ = false;
  Device home_;                           ///< Of the working weights that are kept or frozen.
  std::vector<Copy> copies_;              ///< One for each form that is used, the plain one first.
  std::unique_ptr<StreamedTable> table_;  ///< In place of any copies.
  Tensor transpose_;                      ///< Of the FP8 copy.
  bool transpose_is_stale_ = true;
  Tensor scratch_;
  GradientSum* direct_sum_ = nullptr;
};

/// Matrices decay and follow the level. Biases and norm weights are too few to matter for memory, and stay FP32.
inline bool is_matrix(const Parameter& parameter) { return parameter.shape().size() > 1; }

}  // namespace fp8train
