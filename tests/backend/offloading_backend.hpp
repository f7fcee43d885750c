#pragma once

#include <cstring>
#include <memory>
#include <utility>

#include "backend/watched_backend.hpp"

namespace fp8train::test {

/// The CPU as a device with a host of its own to offload to. A copy to the device is made only when it is waited for,
/// and until then its target holds NaN. An operation on the host's tensors goes unnoticed, which only the emulated GPU
/// shows.
class OffloadingBackend final : public WatchedBackend {
 public:
  OffloadingBackend() : WatchedBackend([](const op::Operation& operation, Backend& real) { real.run(operation); }) {}

  std::optional<Device> pinned_host() override { return host_; }

  std::unique_ptr<Transfer> start_copy(const Tensor& from, const Tensor& to) override {
    const bool loads = from.device() == host_;
    (loads ? loaded_bytes : stored_bytes) += from.nbytes();
    if (loads) return std::make_unique<LateCopy>(from, to);
    // The host may read its memory at any time.
    std::memcpy(to.data(), from.data(), from.nbytes());
    return std::make_unique<Held>(from);
  }

  std::int64_t loaded_bytes = 0;
  std::int64_t stored_bytes = 0;

 private:
  class Held : public Transfer {
   public:
    explicit Held(Tensor from) : from_(std::move(from)) {}
    void wait() override {}

   private:
    Tensor from_;
  };

  class LateCopy final : public Transfer {
   public:
    LateCopy(Tensor from, Tensor to) : from_(std::move(from)), to_(std::move(to)) {
      std::memset(to_.data(), 0xFF, to_.nbytes());
    }
    void wait() override { std::memcpy(to_.data(), from_.data(), from_.nbytes()); }

   private:
    Tensor from_;
    Tensor to_;
  };

  Device host_ = make_cpu_device({.threads = 1});
};

inline Device offloading_device() { return Device(std::make_shared<OffloadingBackend>()); }

}  // namespace fp8train::test
