#include "kernels/common/random.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "support/catch.hpp"

namespace fp8train {
namespace {

constexpr std::uint32_t kDraws = 1 << 16;
/// Chance goes this many standard deviations astray about once in a million.
constexpr double kLimit = 5;

using Stream = std::function<std::uint32_t(std::uint32_t draw)>;

/// Pearson's test that the stream's last bytes are uniform, in standard deviations.
double unevenness(const Stream& stream) {
  constexpr int kBins = 256;
  constexpr double kExpected = static_cast<double>(kDraws) / kBins;
  std::vector<int> counts(kBins);
  for (std::uint32_t draw = 0; draw < kDraws; ++draw) ++counts[stream(draw) % kBins];
  double chi_square = 0;
  for (const int count : counts) chi_square += (count - kExpected) * (count - kExpected) / kExpected;
  return std::abs(chi_square - (kBins - 1)) / std::sqrt(2 * (kBins - 1));
}

/// Whether the four bits from `first` of one stream are independent of the four from `second` of another.
double dependence(const Stream& a, int first, const Stream& b, int second) {
  return unevenness([&](std::uint32_t draw) { return (a(draw) >> first & 15U) << 4 | (b(draw) >> second & 15U); });
}

/// As the kernels draw: a key for each block, and a counter within it.
Stream blocks_of(RandomKey key, std::uint32_t offset = 0) {
  return [=](std::uint32_t draw) { return key.with(draw / kStateBlockSize).bits(draw % kStateBlockSize + offset); };
}

TEST_CASE("random bits are uniform along counters and along keys") {
  const RandomKey key = RandomKey{1}.with(StateRounding);
  for (const int shift : {0, 8, 16, 24}) {
    CAPTURE(shift);
    CHECK(unevenness([&](std::uint32_t draw) { return key.bits(draw) >> shift; }) < kLimit);
    CHECK(unevenness([&](std::uint32_t draw) { return key.with(draw).bits(0) >> shift; }) < kLimit);
  }
}

TEST_CASE("the fields of one draw are independent") {
  const Stream stream = blocks_of(RandomKey{2});
  for (int first = 0; first < 32; first += 4) {
    for (int second = first + 4; second < 32; second += 4) {
      CAPTURE(first, second);
      CHECK(dependence(stream, first, stream, second) < kLimit);
    }
  }
}

TEST_CASE("neighbouring counters and steps and seeds are independent") {
  const Stream stream = blocks_of(RandomKey{3}.with(7));
  for (const int first : {4, 15, 28}) {
    CAPTURE(first);
    for (const std::uint32_t offset : {1, 2, 16, 64}) {
      CHECK(dependence(stream, first, blocks_of(RandomKey{3}.with(7), offset), first) < kLimit);
    }
    CHECK(dependence(stream, first, blocks_of(RandomKey{3}.with(8)), first) < kLimit);
    CHECK(dependence(stream, first, blocks_of(RandomKey{4}.with(7)), first) < kLimit);
  }
}

TEST_CASE("flipping a bit of the counter flips each random bit half of the time") {
  constexpr std::uint32_t kTrials = 4096;
  double worst = 0;
  for (int in = 0; in < 16; ++in) {
    std::vector<int> flips(32);
    for (std::uint32_t test = 0; test < kTrials; ++test) {
      const RandomKey key = RandomKey{5}.with(test);
      const std::uint32_t difference = key.bits(test) ^ key.bits(test ^ (1U << in));
      for (int out = 0; out < 32; ++out) flips[out] += static_cast<int>(difference >> out & 1U);
    }
    for (const int count : flips) worst = std::max(worst, std::abs(2.0 * count - kTrials) / std::sqrt(kTrials));
  }
  CHECK(worst < kLimit);
}

}  // namespace
}  // namespace fp8train
