#include "fp8train/sampler.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "fp8train/error.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

using Indices = std::vector<std::int64_t>;

Sampler alone(std::int64_t size, const SamplerOptions& options = {}) { return {size, options, 0, 1}; }

Indices epoch_order(Sampler& sampler, std::int64_t epoch) {
  Indices order;
  for (std::int64_t step = 0; step < sampler.steps_per_epoch(); ++step) {
    const Indices examples = sampler.step(epoch * sampler.steps_per_epoch() + step).examples;
    order.insert(order.end(), examples.begin(), examples.end());
  }
  return order;
}

TEST_CASE("a short last step has only the micro-batches that hold an example") {
  const SamplerOptions options = {.batch_size = 2, .gradient_accumulation_steps = 3};
  Sampler first(17, options, 0, 2);
  Sampler second(17, options, 1, 2);
  CHECK(first.micro_batches(0).size() == 3);
  CHECK(first.micro_batches(1).size() == 2);
  CHECK(first.micro_batches(1).at(1).examples.size() == 1);
  CHECK(second.micro_batches(1).at(1).examples.empty());
}

TEST_CASE("unshuffled steps take the next examples and use a short last batch and repeat") {
  const SamplerOptions options = {.batch_size = 2, .gradient_accumulation_steps = 2};
  Sampler first(11, options, 0, 2);
  Sampler second(11, options, 1, 2);
  CHECK(first.steps_per_epoch() == 2);
  CHECK(first.micro_batches(0).at(1).examples == Indices{4, 5});
  CHECK(second.micro_batches(1).at(0).examples == Indices{10});
  CHECK(first.micro_batches(2).at(0).examples == Indices{0, 1});
}

TEST_CASE("each epoch has every example once in an order of its own") {
  Sampler sampler = alone(50, {.batch_size = 8, .shuffle = true, .seed = 1});
  Sampler reseeded = alone(50, {.batch_size = 8, .shuffle = true, .seed = 2});
  Indices all(50);
  std::iota(all.begin(), all.end(), 0);
  const Indices first = epoch_order(sampler, 0);
  const Indices second = epoch_order(sampler, 1);
  CHECK(std::is_permutation(all.begin(), all.end(), first.begin(), first.end()));
  CHECK(std::is_permutation(all.begin(), all.end(), second.begin(), second.end()));
  CHECK(first != all);
  CHECK(first != second);
  CHECK(first != epoch_order(reseeded, 0));
  CHECK(first == epoch_order(sampler, 0));
}

// A run that resumes with another build relies on this order. It was computed apart from this code.
TEST_CASE("a seed gives the same order on every platform") {
  Sampler sampler = alone(8, {.batch_size = 8, .shuffle = true, .seed = 42});
  CHECK(sampler.step(1).examples == Indices{0, 3, 4, 2, 5, 7, 1, 6});
}

TEST_CASE("all orders are equally likely") {
  Sampler sampler = alone(3, {.batch_size = 3, .shuffle = true});
  std::map<Indices, int> counts;
  for (int epoch = 0; epoch < 12'000; ++epoch) ++counts[sampler.step(epoch).examples];
  CHECK(counts.size() == 6);
  for (const auto& entry : counts) CHECK(entry.second == Approx(2000).margin(160));  // Four standard deviations.
}

TEST_CASE("a step has the same examples in the same places however it is split") {
  const std::int64_t size = GENERATE(1, 7, 24, 29);
  const int ranks = GENERATE(1, 2, 4);
  const std::int64_t accumulation = GENERATE(1, 3);
  Sampler complete = alone(size, {.batch_size = 12, .shuffle = true});
  for (std::int64_t step = 0; step < 7; ++step) {
    const SamplerOptions options = {
        .batch_size = 12 / ranks / accumulation, .gradient_accumulation_steps = accumulation, .shuffle = true};
    const int parts = static_cast<int>(Sampler(size, options, 0, ranks).micro_batches(step).size()) * ranks;
    Indices joined;
    for (int part = 0; part < parts; ++part) {
      const Selection selection = Sampler(size, options, part % ranks, ranks).micro_batches(step).at(part / ranks);
      if (!selection.examples.empty()) CHECK(selection.first_example == std::ssize(joined));
      joined.insert(joined.end(), selection.examples.begin(), selection.examples.end());
    }
    CHECK(joined == complete.step(step).examples);
  }
}

TEST_CASE("sizes and positions that make no sense are refused") {
  CHECK_THROWS_AS(alone(0), UsageError);
  CHECK_THROWS_AS(alone(4, {.batch_size = 0}), UsageError);
  CHECK_THROWS_AS(alone(4, {.batch_size = 1LL << 40, .gradient_accumulation_steps = 1LL << 40}), UsageError);
  CHECK_THROWS_AS(Sampler(4, {}, 1, 1), UsageError);
  CHECK_THROWS_AS(alone(4).step(-1), UsageError);
}

}  // namespace
}  // namespace fp8train
