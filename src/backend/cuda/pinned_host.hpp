#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "backend/cuda/stream.hpp"

namespace fp8train::cuda {

/// The pinned memory that a GPU offloads to, and a stream for the copies in each direction. It runs no operations.
/// Whatever the host itself reads or writes there first waits for the copies.
class PinnedHost final : public Backend {
 public:
  /// The GPU of `compute` must be the current one.
  explicit PinnedHost(const std::shared_ptr<Stream>& compute);

  /// As the GPU's Backend::start_copy().
  std::unique_ptr<Transfer> start_copy(const Tensor& from, const Tensor& to) override;

  std::string name() const override { return "pinned"; }
  std::string description() const override { return "pinned host memory"; }
  void run(const op::Operation& operation) override;
  void synchronize() override;

  void upload(void* device, const void* host, std::int64_t bytes) override { copy(device, host, bytes); }
  void download(void* host, const void* device, std::int64_t bytes) override { copy(host, device, bytes); }
  void copy(void* to, const void* from, std::int64_t bytes) override;
  void zero(void* device, std::int64_t bytes) override;

 private:
  std::shared_ptr<Stream> compute_;
  OwnedStream to_gpu_ = make_stream();
  OwnedStream to_host_ = make_stream();
};

}  // namespace fp8train::cuda
