#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/memory_use.hpp"

namespace fp8train {

/// Where a pool gets its large segments.
class MemorySource {
 public:
  static constexpr std::int64_t kNoneLarge = std::numeric_limits<std::int64_t>::max();

  virtual ~MemorySource() = default;

  /// The size to ask for unless one tensor needs more.
  virtual std::int64_t segment_bytes() const = 0;
  /// From this size on a tensor is large; see Pool::keep_large_tensors_apart().
  virtual std::int64_t least_large_bytes() const { return kNoneLarge; }
  /// Whether so much more leaves others enough. If not, the pool first gives back what is idle.
  virtual bool can_spare(std::int64_t /*bytes*/) const { return true; }
  /// Memory aligned to Pool::kAlignment, or null if there is none.
  virtual std::byte* reserve(std::int64_t bytes) = 0;
  virtual void release(std::byte* segment, std::int64_t bytes) noexcept = 0;

  /// The message for when reserve() has failed.
  virtual std::string describe(const Shortage& shortage) const { return fp8train::describe(shortage); }

  /// Tell a sanitizer which bytes belong to a tensor.
  virtual void mark_used(std::byte* /*address*/, std::int64_t /*bytes*/) noexcept {}
  virtual void mark_unused(std::byte* /*address*/, std::int64_t /*bytes*/) noexcept {}
};

struct PoolStats {
  std::int64_t used_bytes = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t reserved_bytes = 0;  ///< Taken from the source, and kept unless the source runs out.
  BytesByUse used_for;
};

/// Serves every tensor of a device. It takes the smallest free range that fits and merges freed neighbours, so steps
/// of varying shapes reuse the same memory and, once warm, ask the system for nothing. Safe to share between threads.
class Pool {
 public:
  /// Enough for any vector load, and what cuBLASLt assumes.
  static constexpr std::int64_t kAlignment = 256;

  /// Counts what is allocated during its life towards `use`.
  class Purpose {
   public:
    Purpose(Pool& pool, MemoryUse use) : pool_(pool), before_(pool.use_.exchange(use)) {}
    ~Purpose() { pool_.use_ = before_; }
    Purpose(const Purpose&) = delete;
    Purpose& operator=(const Purpose&) = delete;

   private:
    Pool& pool_;
    MemoryUse before_;
  };

  explicit Pool(std::unique_ptr<MemorySource> source);
  ~Pool();

  /// Throws OutOfMemoryError.
  std::byte* allocate(std::int64_t bytes);
  /// `bytes` is what was asked for.
  void free(std::byte* address, std::int64_t bytes) noexcept;

  /// For jobs that recompute or offload, whose few large tensors come and go among small ones: the gaps would take up
  /// to half as much as the tensors. From now on each large tensor has its own segment, so that the idle ones can go
  /// back when memory runs short, and a GPU's driver joins their pages. Warm steps may then allocate.
  void keep_large_tensors_apart();
  /// Gives the source back every segment that holds no tensor.
  void release_idle_segments();

  PoolStats stats() const;

 private:
  using Ranges = std::map<std::byte*, std::int64_t>;

  std::byte* allocate_shared(std::int64_t bytes);
  std::byte* allocate_unshared(std::int64_t bytes);
  void free_shared(std::byte* address, std::int64_t bytes);
  /// A new segment of the `preferred` size, or else of the least, and its size.
  std::pair<std::byte*, std::int64_t> grow(std::int64_t least, std::int64_t preferred);
  void release_idle();
  void release_idle_unshared();
  void add_free(std::byte* address, std::int64_t bytes);
  void remove_free(Ranges::iterator range);

  std::unique_ptr<MemorySource> source_;
  mutable std::mutex mutex_;
  std::int64_t least_unshared_ = MemorySource::kNoneLarge;
  Ranges unshared_;  ///< The segments of large tensors, in use or idle.
  std::set<std::pair<std::int64_t, std::byte*>> idle_unshared_;
  Ranges segments_;  ///< All others.
  Ranges free_by_address_;
  std::set<std::pair<std::int64_t, std::byte*>> free_by_size_;
  std::atomic<MemoryUse> use_ = MemoryUse::Activations;
  std::unordered_map<std::byte*, MemoryUse> uses_;
  PoolStats stats_;
};

}  // namespace fp8train
