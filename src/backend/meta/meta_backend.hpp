// The backend of memory plans: tensors have shapes and sizes, but no values, and operations do nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "backend/backend.hpp"
#include "core/memory_use.hpp"
#include "fp8train/device.hpp"

namespace fp8train {

/// The device whose habits and workspace it takes on.
struct MetaOptions {
  bool gpu = false;               ///< Or else the CPU.
  int threads = 1;                ///< Of the CPU.
  std::optional<Fp8Support> fp8;  ///< A real device's. Without it, a GPU has FP8 units.
  int capability = 90;            ///< Of a GPU.
  std::string description;        ///< Of a real device, for errors.
};

/// To plan for this device, which must be the current GPU if it is one.
MetaOptions meta_options_like(const Device& real);

/// What a device was asked to do.
struct PlannedWork {
  double flop = 0;             ///< Of matmuls, attention and convolutions.
  double bytes_to_device = 0;  ///< From pinned memory.
  double bytes_to_host = 0;

  PlannedWork plus(double times, const PlannedWork& other) const {
    return {flop + times * other.flop, bytes_to_device + times * other.bytes_to_device,
            bytes_to_host + times * other.bytes_to_host};
  }
};

Device make_meta_device(const MetaOptions& options);

/// What a meta device held when it held the most.
BytesByUse peak_by_use(const Device& device);
/// From now on, peak_by_use() leaves out what was before.
void restart_peak(const Device& device);

/// What a meta device was asked to do since the last call.
PlannedWork take_work(const Device& device);

}  // namespace fp8train
