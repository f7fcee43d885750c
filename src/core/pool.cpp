#include "core/pool.hpp"

#include <algorithm>

#include "fp8train/error.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {
namespace {

/// At least one spare byte follows every tensor, so that a sanitizer sees an overrun and empty tensors have addresses.
std::int64_t footprint(std::int64_t bytes) { return round_up(bytes + 1, Pool::kAlignment); }

}  // namespace

Pool::Pool(std::unique_ptr<MemorySource> source) : source_(std::move(source)) {}

Pool::~Pool() {
  for (const auto& [segment, bytes] : segments_) source_->release(segment, bytes);
}

std::byte* Pool::allocate(std::int64_t bytes) {
  const std::int64_t needed = footprint(bytes);
  const std::lock_guard lock(mutex_);
  if (free_by_size_.empty() || free_by_size_.rbegin()->first < needed) grow(needed);

  const auto [available, address] = *free_by_size_.lower_bound({needed, nullptr});
  remove_free(free_by_address_.find(address));
  if (available > needed) add_free(address + needed, available - needed);

  stats_.used_for[uses_[address] = use_] += needed;
  stats_.used_bytes += needed;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.used_bytes);
  source_->mark_unused(address, needed);
  source_->mark_used(address, bytes);
  return address;
}

void Pool::free(std::byte* address, std::int64_t bytes) noexcept {
  std::int64_t size = footprint(bytes);
  const std::lock_guard lock(mutex_);
  source_->mark_unused(address, size);
  stats_.used_for[uses_.extract(address).mapped()] -= size;
  stats_.used_bytes -= size;

  // Segments may happen to touch, but a range never spans two.
  const auto after = free_by_address_.find(address + size);
  if (after != free_by_address_.end() && !segments_.contains(after->first)) {
    size += after->second;
    remove_free(after);
  }
  auto before = free_by_address_.lower_bound(address);
  if (before != free_by_address_.begin() && !segments_.contains(address)) {
    --before;
    if (before->first + before->second == address) {
      address = before->first;
      size += before->second;
      remove_free(before);
    }
  }
  add_free(address, size);
}

void Pool::release_idle_segments() {
  const std::lock_guard lock(mutex_);
  release_idle();
}

PoolStats Pool::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void Pool::grow(std::int64_t bytes) {
  if (add_segment(std::max(bytes, source_->segment_bytes()))) return;
  release_idle();
  if (add_segment(bytes)) return;
  throw OutOfMemoryError(source_->describe(Shortage{.wanted_bytes = bytes,
                                                    .wanted_for = use_,
                                                    .held = stats_.used_for,
                                                    .idle_bytes = stats_.reserved_bytes - stats_.used_bytes}));
}

bool Pool::add_segment(std::int64_t bytes) {
  std::byte* segment = source_->reserve(bytes);
  if (segment == nullptr) return false;
  segments_.emplace(segment, bytes);
  stats_.reserved_bytes += bytes;
  add_free(segment, bytes);
  return true;
}

/// Segments that were cut for shorter batches may each be too small, and yet hold enough together.
void Pool::release_idle() {
  std::erase_if(segments_, [&](const auto& segment) {
    const auto range = free_by_address_.find(segment.first);
    if (range == free_by_address_.end() || range->second != segment.second) return false;
    remove_free(range);
    source_->release(segment.first, segment.second);
    stats_.reserved_bytes -= segment.second;
    return true;
  });
}

void Pool::add_free(std::byte* address, std::int64_t bytes) {
  free_by_address_.emplace(address, bytes);
  free_by_size_.emplace(bytes, address);
}

void Pool::remove_free(Ranges::iterator range) {
  free_by_size_.erase({range->second, range->first});
  free_by_address_.erase(range);
}

}  // namespace fp8train
