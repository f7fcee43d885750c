#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "backend/backend.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "core/host_memory.hpp"

namespace fp8train::test {

/// The CPU backend, with a hook that replaces each operation and is given the real one to call.
class WatchedBackend : public Backend {
 public:
  using Hook = std::function<void(const op::Operation& operation, Backend& real)>;

  explicit WatchedBackend(Hook hook) : Backend(make_host_memory()), hook_(std::move(hook)) {}

  std::string name() const override { return real_.name(); }
  std::string description() const override { return real_.description(); }
  MatrixAccuracy matrix_accuracy() const override { return real_.matrix_accuracy(); }
  void run(const op::Operation& operation) override { hook_(operation, real_); }
  void upload(void* device, const void* host, std::int64_t bytes) override { real_.upload(device, host, bytes); }
  void download(void* host, const void* device, std::int64_t bytes) override { real_.download(host, device, bytes); }
  void copy(void* to, const void* from, std::int64_t bytes) override { real_.copy(to, from, bytes); }
  void zero(void* device, std::int64_t bytes) override { real_.zero(device, bytes); }

 private:
  Hook hook_;
  Device cpu_ = make_cpu_device({.threads = 1});
  Backend& real_ = backend_of(cpu_);
};

inline Device watched_device(WatchedBackend::Hook hook) {
  return Device(std::make_shared<WatchedBackend>(std::move(hook)));
}

}  // namespace fp8train::test
