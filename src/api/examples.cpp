#include "fp8train/examples.hpp"

#include <algorithm>

#include "api/examples_impl.hpp"
#include "core/check.hpp"
#include "data/dataset.hpp"

namespace fp8train {

Examples::Examples(detail::ExamplesImpl impl) : impl_(std::make_shared<detail::ExamplesImpl>(std::move(impl))) {}

std::int64_t Examples::size() const { return impl_->dataset.size(); }

StepBatches Examples::load(Sampler& sampler, std::int64_t step) const {
  const Selection all = sampler.step(step);
  if (const std::int64_t last = std::ranges::max(all.examples); last >= size())
    fail<UsageError>("Examples: the sampler chose row {}, but there are only {}", last, size());
  StepBatches batches = {.targets = count_targets(impl_->dataset, all)};
  for (const Selection& mine : sampler.micro_batches(step))
    batches.micro_batches.push_back(collate(impl_->dataset, mine, all));
  return batches;
}

}  // namespace fp8train
