#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "zero/gradient_sum.hpp"

namespace fp8train {

/// An offloaded table of embeddings. Only lookups read it, so its working weights and its gradient's FP32 scratch pass
/// through the device in pieces of whole rows, with bitwise identical results. The GradientSum comes at once.
class StreamedTable final : public LookupTable {
 public:
  /// The table is parameter `index` of `shard`, which holds all of it. Both references must outlive it, or freeze().
  StreamedTable(const Placement& placement, const Shard& shard, int index);

  /// Keeps the working weights on the host, in place of the master weights.
  void freeze();
  /// Of a frozen table: its elements from `first` up to `end`, on the device.
  Tensor read(std::int64_t first, std::int64_t end) const;

  Tensor look_up(const Tensor& indices) const override;
  void add_gradient(const Tensor& rows, const Tensor& indices) override { lookups_.push_back({rows, indices}); }
  /// Moves the gradients that it was given to `sum`. Returns whether there were any.
  bool store_gradient(GradientSum& sum);
  void drop_gradient() { lookups_.clear(); }

  std::int64_t bytes() const { return stored_bytes(frozen_); }

 private:
  struct Lookup {
    Tensor rows_grad;
    Tensor indices;
  };

  std::int64_t first_row(const BlockRange& piece) const;
  Shape shape_of(const BlockRange& piece) const;
  PiecewiseLoad start_load() const;
  /// The working weights of the next piece.
  Tensor next_rows(PiecewiseLoad& load, const BlockRange& piece) const;

  const Placement& placement_;
  const Shard* shard_;  ///< Null once it is frozen.
  int index_;
  Shape shape_;
  std::vector<BlockRange> pieces_;
  Tensor frozen_;  ///< Flat, and padded to whole blocks.
  std::vector<Lookup> lookups_;
};

}  // namespace fp8train
