#pragma once

#include <cstdint>

#include "fp8train/tensor.hpp"

namespace fp8train {

enum class WeightForm : std::uint8_t {
  Plain,  ///< A matrix in the compute dtype, a vector in FP32.
  Fp8,    ///< E4M3, scaled as the recipe has it.
};

/// A table of embeddings that is never complete on the device.
class LookupTable {
 public:
  virtual ~LookupTable() = default;

  /// As op::GatherRows.
  virtual Tensor look_up(const Tensor& indices) const = 0;
  /// Takes the gradient of a lookup's result.
  virtual void add_gradient(const Tensor& rows, const Tensor& indices) = 0;
};

/// A parameter as operations see it. Its module's Call has fetched the values, so reading them starts no work.
/// Operations ask again in the backward pass and keep nothing, which leaves the owner free to drop them in between.
class Weight {
 public:
  /// The FP32 sum that this micro-batch's gradients go into.
  struct Scratch {
    Tensor sum;
    bool fresh;  ///< Nothing has been written yet, not even zeros.
  };

  virtual ~Weight() = default;

  virtual const Shape& shape() const = 0;
  virtual bool trainable() const = 0;
  /// Throws UsageError if no Call has fetched them.
  virtual Tensor values(WeightForm form) = 0;
  /// The transpose of the FP8 form, if the owner keeps one.
  virtual Tensor kept_transpose() { return {}; }
  /// Only if trainable(). The caller must write all of a fresh one.
  virtual Scratch gradient_scratch() = 0;
  /// If there is one, lookups use it in place of values() and the scratch.
  virtual LookupTable* streamed_table() { return nullptr; }
};

}  // namespace fp8train
