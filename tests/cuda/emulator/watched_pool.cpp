// Lets the emulator see the tensors within the backend's large allocations. The linker's --wrap sends the backend's
// call of make_gpu_memory() here.
#include <memory>
#include <utility>

#include "backend/cuda/stream.hpp"
#include "core/pool.hpp"
#include "emulator/computer.hpp"

namespace fp8train::emulator {

std::unique_ptr<MemorySource> make_real_memory(std::shared_ptr<cuda::Stream> stream) asm(
    "__real_" FP8TRAIN_MAKE_GPU_MEMORY);
std::unique_ptr<MemorySource> make_watched_memory(std::shared_ptr<cuda::Stream> stream) asm(
    "__wrap_" FP8TRAIN_MAKE_GPU_MEMORY);

namespace {

class WatchedMemory final : public MemorySource {
 public:
  explicit WatchedMemory(std::shared_ptr<cuda::Stream> stream)
      : stream_(*stream), real_(make_real_memory(std::move(stream))) {}

  std::int64_t segment_bytes() const override { return real_->segment_bytes(); }
  std::int64_t least_large_bytes() const override { return real_->least_large_bytes(); }
  bool can_spare(std::int64_t bytes) const override { return real_->can_spare(bytes); }
  std::byte* reserve(std::int64_t bytes) override { return real_->reserve(bytes); }
  void release(std::byte* segment, std::int64_t bytes) noexcept override { real_->release(segment, bytes); }

  void mark_used(std::byte* address, std::int64_t bytes) noexcept override { note(address, bytes, true); }
  void mark_unused(std::byte* address, std::int64_t bytes) noexcept override { note(address, bytes, false); }

 private:
  /// Held launches come before the change, and each will be one piece of work.
  void note(std::byte* address, std::size_t bytes, bool used) const {
    runtime_call([&] {
      computer().memory.note_tensor(computer().queues.work_queued() + stream_.held_count(), {address, bytes}, used);
      if (used) computer().counters.tensor_bytes += static_cast<std::int64_t>(bytes);
    });
  }

  const cuda::Stream& stream_;
  std::unique_ptr<MemorySource> real_;
};

}  // namespace

std::unique_ptr<MemorySource> make_watched_memory(std::shared_ptr<cuda::Stream> stream) {
  return std::make_unique<WatchedMemory>(std::move(stream));
}

}  // namespace fp8train::emulator
