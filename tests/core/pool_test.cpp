#include "core/pool.hpp"

#include <algorithm>
#include <random>
#include <vector>

#include "core/host_memory.hpp"
#include "fp8train/error.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

constexpr std::int64_t kSegment = 1 << 16;

/// Hands out touching segments of one buffer until it is used up.
class SmallSource final : public MemorySource {
 public:
  explicit SmallSource(std::int64_t capacity) : buffer_(capacity) {}

  std::int64_t segment_bytes() const override { return kSegment; }
  std::byte* reserve(std::int64_t bytes) override {
    if (used_ + bytes > std::ssize(buffer_)) return nullptr;
    used_ += bytes;
    return buffer_.data() + used_ - bytes;
  }
  void release(std::byte* /*segment*/, std::int64_t /*bytes*/) noexcept override {}

 private:
  std::vector<std::byte> buffer_;
  std::int64_t used_ = 0;
};

TEST_CASE("live allocations are aligned and never overlap") {
  Pool pool(make_host_memory());
  std::mt19937 random(1);
  std::vector<std::pair<std::byte*, std::int64_t>> live;
  for (int round = 0; round < 2000; ++round) {
    if (live.size() > 40) {
      std::swap(live[random() % live.size()], live.back());
      pool.free(live.back().first, live.back().second);
      live.pop_back();
    }
    const auto bytes = static_cast<std::int64_t>(random() % 5000);
    std::byte* address = pool.allocate(bytes);
    REQUIRE(reinterpret_cast<std::uintptr_t>(address) % Pool::kAlignment == 0);
    REQUIRE(std::none_of(live.begin(), live.end(), [&](const auto& other) {
      return address <= other.first + other.second && other.first <= address + bytes;
    }));
    live.emplace_back(address, bytes);
  }
  for (const auto& [address, bytes] : live) pool.free(address, bytes);
  CHECK(pool.stats().used_bytes == 0);
}

TEST_CASE("freed neighbours merge and serve a larger tensor") {
  Pool pool(std::make_unique<SmallSource>(4 * kSegment));
  const std::vector<std::byte*> parts = {pool.allocate(20000), pool.allocate(20000), pool.allocate(20000)};
  for (const int index : {0, 2, 1}) pool.free(parts[index], 20000);
  CHECK(pool.allocate(60000) == parts[0]);
  CHECK(pool.stats().reserved_bytes == kSegment);
  CHECK(pool.stats().peak_bytes == 3 * std::int64_t{20224});
}

TEST_CASE("a tensor never spans two segments that happen to touch") {
  Pool pool(std::make_unique<SmallSource>(2 * kSegment));
  std::byte* first = pool.allocate(kSegment - 1);
  std::byte* second = pool.allocate(kSegment - 1);
  if (GENERATE(false, true)) std::swap(first, second);
  pool.free(first, kSegment - 1);
  pool.free(second, kSegment - 1);
  CHECK_THROWS_AS(pool.allocate(kSegment + 1), OutOfMemoryError);
}

TEST_CASE("a pool that runs out gives back the segments that hold nothing") {
  Pool pool(std::make_unique<SmallSource>(3 * kSegment));
  const std::byte* kept = pool.allocate(1000);
  pool.free(pool.allocate(2 * kSegment - 1), 2 * kSegment - 1);
  CHECK_THROWS_AS(pool.allocate(2 * kSegment), OutOfMemoryError);
  CHECK(pool.stats().reserved_bytes == kSegment);
  CHECK(pool.allocate(1000) == kept + 1024);
}

/// As a GPU's driver, it can hand out any bytes that are free.
class PagedSource final : public MemorySource {
 public:
  explicit PagedSource(std::int64_t capacity) : free_(capacity) {}

  std::int64_t segment_bytes() const override { return kSegment; }
  std::int64_t least_large_bytes() const override { return kSegment; }
  std::byte* reserve(std::int64_t bytes) override {
    if (bytes > free_) return nullptr;
    free_ -= bytes;
    return host_->reserve(bytes);
  }
  void release(std::byte* segment, std::int64_t bytes) noexcept override {
    free_ += bytes;
    host_->release(segment, bytes);
  }

 private:
  std::unique_ptr<MemorySource> host_ = make_host_memory();
  std::int64_t free_;
};

TEST_CASE("a small tensor does not keep a large one's memory from a larger one") {
  Pool pool(std::make_unique<PagedSource>(50 * kSegment));
  pool.keep_large_tensors_apart();
  std::byte* large = pool.allocate(32 * kSegment);
  pool.free(large, 32 * kSegment);
  pool.allocate(100);
  CHECK(pool.allocate(31 * kSegment) == large);
  pool.free(large, 31 * kSegment);
  CHECK(pool.allocate(2 * kSegment) != large);
  CHECK_NOTHROW(pool.allocate(46 * kSegment));
}

TEST_CASE("large tensors of ever new sizes do not fill a roomy device") {
  Pool pool(std::make_unique<PagedSource>(10'000 * kSegment));
  pool.keep_large_tensors_apart();
  for (std::int64_t bytes = 40 * kSegment; bytes > kSegment; bytes -= kSegment) {
    pool.free(pool.allocate(bytes), bytes);
    REQUIRE(pool.stats().reserved_bytes <= 4 * pool.stats().peak_bytes);
  }
}

TEST_CASE("running out says what holds the memory and puts the likelier remedy first") {
  Pool pool(std::make_unique<SmallSource>(8 << 20));
  pool.allocate(1 << 20);
  {
    const Pool::Purpose purpose(pool, MemoryUse::State);
    pool.allocate(2 << 20);
    pool.free(pool.allocate(1 << 20), 1 << 20);
    CHECK_THROWS_WITH(pool.allocate(9 << 20), mentions("9.0 MiB of state beside") && mentions("gaps; for less state"));
  }
  CHECK_THROWS_WITH(pool.allocate(9 << 20), mentions("2.0 MiB of state") && mentions("1.0 MiB of activations") &&
                                                mentions("gaps; for fewer activations"));
}

TEST_CASE("a pool settles for less than a segment and then says what it could not get") {
  Pool pool(std::make_unique<SmallSource>(kSegment / 2));
  CHECK(pool.allocate(1000) != nullptr);
  CHECK_THROWS_WITH(pool.allocate(3 << 20), mentions("3.0 MiB"));
}

}  // namespace
}  // namespace fp8train
