#include <algorithm>
#include <numeric>

#include "core/check.hpp"
#include "fp8train/sampler.hpp"
#include "kernels/common/random.hpp"

namespace fp8train {
namespace {

/// Fisher-Yates. std::shuffle would give another order with each standard library.
void shuffle(std::vector<std::int64_t>& order, RandomKey key) {
  for (std::uint64_t count = order.size(); count > 1; --count) {
    std::swap(order[count - 1], order[key.with(count).value % count]);  // The remainder's bias is below count / 2^64.
  }
}

/// `count` elements from `first` on, or as many as there are.
std::span<const std::int64_t> take(std::span<const std::int64_t> all, std::int64_t first, std::int64_t count) {
  const auto rest = all.subspan(std::min<std::size_t>(first, all.size()));
  return rest.first(std::min<std::size_t>(count, rest.size()));
}

}  // namespace

Sampler::Sampler(std::int64_t size, const SamplerOptions& options, int rank, int world_size)
    : options_(options), rank_(rank), world_size_(world_size) {
  if (rank < 0 || rank >= world_size) fail<UsageError>("Sampler: there is no rank {} of {}", rank, world_size);
  const bool overflows = __builtin_mul_overflow(options.batch_size, options.gradient_accumulation_steps, &step_size_) ||
                         __builtin_mul_overflow(step_size_, world_size, &step_size_);
  if (overflows || std::min({size, options.batch_size, options.gradient_accumulation_steps}) < 1) {
    fail<UsageError>("Sampler: cannot divide {} examples into steps of {} x {} x {}", size, options.batch_size,
                     options.gradient_accumulation_steps, world_size);
  }
  order_.resize(size);
}

std::int64_t Sampler::steps_per_epoch() const { return (std::ssize(order_) - 1) / step_size_ + 1; }

std::vector<Selection> Sampler::micro_batches(std::int64_t step) {
  const auto all = examples_of(step);
  std::vector<Selection> batches;
  for (std::int64_t start = 0; start < std::ssize(all); start += options_.batch_size * world_size_) {
    const std::int64_t first = start + options_.batch_size * rank_;
    const auto mine = take(all, first, options_.batch_size);
    batches.push_back({.examples = {mine.begin(), mine.end()}, .first_example = first});
  }
  return batches;
}

Selection Sampler::step(std::int64_t step) {
  const auto examples = examples_of(step);
  return {.examples = {examples.begin(), examples.end()}};
}

std::span<const std::int64_t> Sampler::examples_of(std::int64_t step) {
  if (step < 0) fail<UsageError>("Sampler: there is no step {}", step);
  if (const std::int64_t epoch = step / steps_per_epoch(); epoch != cached_epoch_) {
    std::iota(order_.begin(), order_.end(), std::int64_t{0});
    if (options_.shuffle) shuffle(order_, RandomKey{options_.seed}.with(RandomUse::DataOrder).with(epoch));
    cached_epoch_ = epoch;
  }
  return take(order_, step % steps_per_epoch() * step_size_, step_size_);
}

}  // namespace fp8train
