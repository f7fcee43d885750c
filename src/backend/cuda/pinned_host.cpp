// A copy lies between two events: it starts behind the compute stream's queued work, and the compute stream waits for
// it before the pools may have its tensors back.
#include "backend/cuda/pinned_host.hpp"

#include <cstring>
#include <utility>

#include "core/check.hpp"

namespace fp8train::cuda {
namespace {

class PinnedMemory final : public MemorySource {
 public:
  explicit PinnedMemory(std::shared_ptr<Stream> compute) : compute_(std::move(compute)) {}

  /// Small, because every pinned page is resident: a large tensor gets a segment of just its size.
  std::int64_t segment_bytes() const override { return std::int64_t{4} << 20; }

  std::byte* reserve(std::int64_t bytes) override {
    compute_->select_gpu();
    return try_allocate(cudaMallocHost, bytes, "pin host memory");
  }

  void release(std::byte* segment, std::int64_t /*bytes*/) noexcept override {
    cudaSetDevice(compute_->gpu());
    cudaDeviceSynchronize();
    cudaFreeHost(segment);
  }

  std::string describe(const Shortage& shortage) const override { return describe_pinned(shortage); }

 private:
  std::shared_ptr<Stream> compute_;
};

class HostTransfer final : public Transfer {
 public:
  HostTransfer(std::shared_ptr<Stream> compute, cudaStream_t stream, Tensor from, Tensor to)
      : compute_(std::move(compute)), from_(std::move(from)), to_(std::move(to)) {
    const Event reached = make_event();
    check(cudaEventRecord(reached.get(), compute_->get()), "record an event");
    check(cudaStreamWaitEvent(stream, reached.get(), cudaEventWaitDefault), "wait for an event");
    check(cudaMemcpyAsync(to_.data(), from_.data(), from_.nbytes(), cudaMemcpyDefault, stream),
          "copy between the GPU and the host");
    check(cudaEventRecord(done_.get(), stream), "record an event");
  }

  /// A failure here shows again at the next call that can report it.
  ~HostTransfer() override { hold_back_compute(); }

  void wait() override { check(hold_back_compute(), "wait for a copy"); }

 private:
  cudaError_t hold_back_compute() {
    const Event done = std::move(done_);
    return done ? cudaStreamWaitEvent(compute_->get(), done.get(), cudaEventWaitDefault) : cudaSuccess;
  }

  std::shared_ptr<Stream> compute_;
  Tensor from_;
  Tensor to_;
  Event done_ = make_event();
};

}  // namespace

PinnedHost::PinnedHost(const std::shared_ptr<Stream>& compute)
    : Backend(std::make_unique<PinnedMemory>(compute)), compute_(compute) {}

std::unique_ptr<Transfer> PinnedHost::start_copy(const Tensor& from, const Tensor& to) {
  compute_->select_gpu();
  const OwnedStream& stream = &backend_of(from) == this ? to_gpu_ : to_host_;
  return std::make_unique<HostTransfer>(compute_, stream.get(), from, to);
}

void PinnedHost::run(const op::Operation& operation) {
  fail<UsageError>("{} cannot run on a tensor that is offloaded", op::kNames[operation.index()]);
}

void PinnedHost::synchronize() {
  compute_->select_gpu();
  compute_->synchronize();  // It throws if the values are spoiled.
  for (cudaStream_t stream : {to_gpu_.get(), to_host_.get()}) check(cudaStreamSynchronize(stream), "finish the copies");
}

void PinnedHost::copy(void* to, const void* from, std::int64_t bytes) {
  synchronize();
  std::memcpy(to, from, bytes);
}

void PinnedHost::zero(void* device, std::int64_t bytes) {
  synchronize();
  std::memset(device, 0, bytes);
}

}  // namespace fp8train::cuda
