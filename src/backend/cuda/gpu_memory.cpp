#include <algorithm>
#include <utility>

#include "backend/cuda/stream.hpp"
#include "kernels/cuda/status.hpp"

namespace fp8train::cuda {
namespace {

constexpr std::int64_t kLeastSegment = std::int64_t{8} << 20;
constexpr std::int64_t kMostSegment = std::int64_t{1} << 30;

// Parts of the card. The first keeps the gaps of jobs that offload within the tenth that a memory plan leaves free.
constexpr std::int64_t kLargeTensorsInCard = 128;
/// One such part is left to cuBLASLt's kernels, graphs and NCCL, unless tensors need it.
constexpr std::int64_t kSparePartsInCard = 32;

struct CardMemory {
  std::int64_t free = 0;
  std::int64_t total = 0;
};

CardMemory memory_of(const Stream& stream) {
  stream.select_gpu();
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the free memory");
  return {static_cast<std::int64_t>(free), static_cast<std::int64_t>(total)};
}

class GpuMemory final : public MemorySource {
 public:
  explicit GpuMemory(std::shared_ptr<Stream> stream) : stream_(std::move(stream)) {}

  /// Doubles what is held, so that a small model takes little and a large one few segments.
  std::int64_t segment_bytes() const override { return std::clamp(reserved_, kLeastSegment, kMostSegment); }
  std::int64_t least_large_bytes() const override { return total_ / kLargeTensorsInCard; }
  bool can_spare(std::int64_t bytes) const override {
    return memory_of(*stream_).free - bytes >= total_ / kSparePartsInCard;
  }

  std::byte* reserve(std::int64_t bytes) override {
    stream_->select_gpu();
    std::byte* segment = try_allocate(cudaMalloc, bytes, "allocate memory");
    if (segment != nullptr) reserved_ += bytes;
    return segment;
  }

  /// Queued work may still use the segment. A failure here shows again at the next call that can report it.
  void release(std::byte* segment, std::int64_t bytes) noexcept override {
    cudaSetDevice(stream_->gpu());
    stream_->drop_graphs();
    cudaDeviceSynchronize();
    cudaFree(segment);
    reserved_ -= bytes;
  }

 private:
  std::shared_ptr<Stream> stream_;
  std::int64_t total_ = memory_of(*stream_).total;
  std::int64_t reserved_ = 0;
};

}  // namespace

std::unique_ptr<MemorySource> make_gpu_memory(std::shared_ptr<Stream> stream) {
  return std::make_unique<GpuMemory>(std::move(stream));
}

}  // namespace fp8train::cuda
