#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/device_array.hpp"
#include "fp8train/ops.hpp"
#include "kernels/common/records.hpp"
#include "ops/tape.hpp"

namespace fp8train {

/// One term of a Loss. In training it waits on the tape until the backward pass, when its seed is known. Logits are
/// then turned into their gradient as they are made, and need be neither kept nor computed twice.
struct detail::LossImpl {
  DeviceArray<LossTotals> totals;
  bool computed = false;
  std::weak_ptr<Tape> tape;
  std::int64_t pass = -1;  ///< Negative for a constant, which is on no tape.
  Tensor seed;             ///< F32 [1], the gradient of the sum. A loss that is not given one is passed over.
  /// The count of targets before the loss is computed. It may wait for the device.
  std::function<std::int64_t()> count_targets;

  bool is_constant() const { return pass < 0; }
  bool waits_on(const Tape& other) const { return tape.lock().get() == &other && pass == other.pass(); }
};

/// Runs `compute` at once without a seed if there is no tape, and otherwise with one in the backward pass.
Loss make_loss(const Device& device, Tape* tape, std::function<void(const detail::LossImpl&)> compute,
               std::function<std::int64_t()> count_targets = {});

}  // namespace fp8train
