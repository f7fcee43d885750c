// Copies between a device and the host memory that it offloads to, beside the device's other work.
#pragma once

#include <memory>
#include <vector>

#include "core/transfer.hpp"
#include "fp8train/device.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train {

/// A tensor on its way to the device.
class Arrival {
 public:
  Arrival() = default;
  explicit Arrival(Tensor tensor) : tensor_(std::move(tensor)) {}

  bool defined() const { return tensor_.defined(); }
  /// Work that is queued after this call may use the tensor.
  const Tensor& get();

 private:
  friend class HostLink;

  Tensor tensor_;
  std::vector<std::unique_ptr<Transfer>> transfers_;
};

/// Every copy takes a tensor's scales along, and starts behind the work that is queued so far. The calls also take
/// tensors that were never offloaded, so callers have one path for both.
class HostLink {
 public:
  explicit HostLink(Device device) : device_(std::move(device)) {}

  const Device& device() const { return device_; }
  /// Pinned memory. A device that computes in host memory is its own host.
  Device host() const;

  /// The tensor itself if it is on the device, or else a copy.
  Arrival load(const Tensor& stored);
  /// Into memory on the device.
  Arrival load(const Tensor& stored, const Tensor& to);

  /// A tensor on the device whose values store() will bring to `stored`: that itself if it is there, or else a new one.
  Tensor writable(const Tensor& stored) const;
  /// Does nothing if both are the same memory. `from` must not be written again.
  void store(const Tensor& from, const Tensor& to);
  /// Frees the device memory of the stores so far, and makes later work wait for them. Call it once enough work is
  /// queued to hide them.
  void finish_stores() noexcept { stores_.clear(); }

 private:
  struct Store {
    Tensor from;
    Tensor to;
    std::unique_ptr<Transfer> transfer;
  };

  void load_bytes(const Tensor& stored, const Tensor& to, Arrival& arrival);

  Device device_;
  std::vector<Store> stores_;
};

}  // namespace fp8train
