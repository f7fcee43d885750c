#include "core/pool.hpp"

#include <algorithm>

#include "fp8train/error.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {
namespace {

/// At least one spare byte follows every tensor, so that a sanitizer sees an overrun and empty tensors have addresses.
std::int64_t footprint(std::int64_t bytes) { return round_up(bytes + 1, Pool::kAlignment); }

/// A large tensor may leave one part in so many of its segment unused.
constexpr std::int64_t kUnsharedSlack = 16;

}  // namespace

Pool::Pool(std::unique_ptr<MemorySource> source) : source_(std::move(source)) {}

Pool::~Pool() {
  for (const Ranges* segments : {&segments_, &unshared_}) {
    for (const auto& [segment, bytes] : *segments) source_->release(segment, bytes);
  }
}

std::byte* Pool::allocate(std::int64_t bytes) {
  const std::int64_t needed = footprint(bytes);
  const std::lock_guard lock(mutex_);
  std::byte* address = needed < least_unshared_ ? allocate_shared(needed) : allocate_unshared(needed);
  stats_.used_for[uses_[address] = use_] += needed;
  stats_.used_bytes += needed;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.used_bytes);
  source_->mark_unused(address, needed);
  source_->mark_used(address, bytes);
  return address;
}

std::byte* Pool::allocate_shared(std::int64_t bytes) {
  if (free_by_size_.empty() || free_by_size_.rbegin()->first < bytes) {
    // One small tensor keeps its segment from going back, so segments stay small beside unshared ones.
    const std::int64_t half = std::min(source_->segment_bytes() / 2, least_unshared_);
    const auto [segment, size] = grow(bytes, std::max(bytes, round_up(2 * half, kAlignment)));
    segments_.emplace(segment, size);
    add_free(segment, size);
  }
  const auto [available, address] = *free_by_size_.lower_bound({bytes, nullptr});
  remove_free(free_by_address_.find(address));
  if (available > bytes) add_free(address + bytes, available - bytes);
  return address;
}

std::byte* Pool::allocate_unshared(std::int64_t bytes) {
  const auto idle = idle_unshared_.lower_bound({bytes, nullptr});
  if (idle != idle_unshared_.end() && idle->first - bytes <= bytes / kUnsharedSlack)
    return idle_unshared_.extract(idle).value().second;
  // Batches of varying lengths would otherwise fill the device with segments of every size.
  if (stats_.reserved_bytes > 3 * stats_.peak_bytes) release_idle_unshared();
  return unshared_.insert(grow(bytes, bytes)).first->first;
}

void Pool::free(std::byte* address, std::int64_t bytes) noexcept {
  const std::int64_t size = footprint(bytes);
  const std::lock_guard lock(mutex_);
  source_->mark_unused(address, size);
  stats_.used_for[uses_.extract(address).mapped()] -= size;
  stats_.used_bytes -= size;
  if (const auto own = unshared_.find(address); own != unshared_.end()) {
    idle_unshared_.emplace(own->second, address);
  } else {
    free_shared(address, size);
  }
}

void Pool::free_shared(std::byte* address, std::int64_t bytes) {
  std::int64_t size = bytes;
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

void Pool::keep_large_tensors_apart() {
  const std::lock_guard lock(mutex_);
  least_unshared_ = source_->least_large_bytes();
}

void Pool::release_idle_segments() {
  const std::lock_guard lock(mutex_);
  release_idle();
}

PoolStats Pool::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

std::pair<std::byte*, std::int64_t> Pool::grow(std::int64_t least, std::int64_t preferred) {
  std::int64_t size = preferred;
  std::byte* segment = source_->can_spare(size) ? source_->reserve(size) : nullptr;
  if (segment == nullptr) {
    release_idle();
    segment = source_->reserve(size = least);
  }
  if (segment == nullptr) {
    throw OutOfMemoryError(source_->describe(Shortage{.wanted_bytes = least,
                                                      .wanted_for = use_,
                                                      .held = stats_.used_for,
                                                      .idle_bytes = stats_.reserved_bytes - stats_.used_bytes}));
  }
  stats_.reserved_bytes += size;
  return {segment, size};
}

void Pool::release_idle_unshared() {
  for (const auto& [bytes, segment] : std::exchange(idle_unshared_, {})) {
    unshared_.erase(segment);
    source_->release(segment, bytes);
    stats_.reserved_bytes -= bytes;
  }
}

/// Segments that were cut for shorter batches may each be too small, and yet hold enough together.
void Pool::release_idle() {
  release_idle_unshared();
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
