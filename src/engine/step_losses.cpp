#include "engine/step_losses.hpp"

#include <algorithm>

#include "backend/backend.hpp"
#include "core/check.hpp"

namespace fp8train {
namespace {

/// Assumed for a loss of one term whose count is not given. A power of two, so it rounds nothing.
constexpr std::int64_t kNominalTargets = 1024;

std::optional<std::int64_t> given_targets(const detail::LossTerm& term, const BackwardOptions& options) {
  return term.step_targets ? term.step_targets : options.step_targets;
}

}  // namespace

StepLoss step_loss(std::span<const TermTotals> terms) {
  StepLoss loss;
  for (const TermTotals& term : terms) {
    if (term.least_assumed != term.most_assumed) {
      fail<UsageError>(
          "step: the ranks gave backward() different step_targets, from {} to {}; give all the count over all ranks, "
          "or leave it out on all",
          term.least_assumed, term.most_assumed);
    }
    const auto targets = static_cast<double>(term.targets);
    const auto assumed = static_cast<double>(term.most_assumed);
    loss.mean += loss.terms.emplace_back(term.targets > 0 ? term.weighted_sum / targets : 0);
    if (term.targets == 0) continue;
    if (loss.targets == 0) {
      loss.targets = targets;
      loss.assumed_targets = assumed;
    } else if (targets * loss.assumed_targets != assumed * loss.targets) {
      fail<UsageError>(
          "step: two terms of the loss had {} and {} targets in this step, but backward() weighed them as if they had "
          "{} and {}; give each term its count over all micro-batches and ranks, with Loss::with_step_targets()",
          loss.targets, targets, loss.assumed_targets, assumed);
    }
  }
  if (loss.targets == 0) loss.mean = std::numeric_limits<double>::quiet_NaN();
  return loss;
}

void refuse_constant_terms(const Loss& loss) {
  for (const detail::LossTerm& term : loss.terms()) {
    if (!term.impl->is_constant() || term.impl->count_targets() == 0) continue;
    fail<UsageError>(
        "backward: a term of the loss passes no gradient; under gradient_checkpointing, only what a block's forward() "
        "returns does");
  }
}

StepLosses::StepLosses(Device device, int expected_micro_batches)
    : device_(std::move(device)), expected_micro_batches_(expected_micro_batches) {}

void StepLosses::require_next(const Loss& loss, const Tape& tape) {
  const auto is_constant = [](const detail::LossTerm& term) { return term.impl->is_constant(); };
  const auto is_usable = [&](const detail::LossTerm& term) { return is_constant(term) || term.impl->waits_on(tape); };
  if (std::ranges::all_of(loss.terms(), is_constant) || !std::ranges::all_of(loss.terms(), is_usable)) {
    fail<UsageError>(
        "backward: the loss must come from this Engine's trainable parameters, outside an Evaluation, and "
        "since the last backward() or step()");
  }
  if (micro_batches() == 0) {
    terms_ = std::ssize(loss.terms());
    counted_.assign(terms_, 0);
    assumed_.assign(terms_, 0);
  } else if (std::ssize(loss.terms()) != terms_) {
    fail<UsageError>("backward: the loss has {} terms, but the step's first had {}", loss.terms().size(), terms_);
  }
}

bool StepLosses::needs_counts(const Loss& loss, const BackwardOptions& options) const {
  if (terms_ == 1) return false;
  for (std::int64_t i = 0; i < terms_; ++i) {
    if (assumed_[i] == 0 && !given_targets(loss.terms()[i], options)) return true;
  }
  return false;
}

void StepLosses::count_targets(const Loss& loss, Communicator& ranks) {
  std::vector<std::int64_t> mine;
  for (const detail::LossTerm& term : loss.terms()) mine.push_back(term.impl->count_targets());
  std::vector<std::int64_t> all(terms_);
  for (const auto& counts : ranks.all_gather_values<std::int64_t>("counting the targets of a loss", mine)) {
    if (counts.size() != mine.size()) fail<UsageError>("backward: the ranks' losses differ in their number of terms");
    for (std::int64_t i = 0; i < terms_; ++i) all[i] += counts[i];
  }
  for (std::int64_t i = 0; i < terms_; ++i) {
    if (counted_[i] == 0) counted_[i] = all[i] * expected_micro_batches_;
  }
}

void StepLosses::seed(const Loss& loss, const BackwardOptions& options, double loss_scale) {
  for (std::int64_t i = 0; i < terms_; ++i) {
    const detail::LossTerm& term = loss.terms()[i];
    const std::optional<std::int64_t> given = given_targets(term, options);
    if (given && *given < 0) fail<UsageError>("backward: step_targets cannot be {}", *given);
    const std::int64_t assumed = given         ? std::max<std::int64_t>(*given, 1)
                                 : terms_ == 1 ? kNominalTargets
                                               : counted_[i];
    if (assumed_[i] != 0 && assumed != assumed_[i]) {
      fail<UsageError>("backward: step_targets must be the same for all micro-batches of a step");
    }
    assumed_[i] = assumed;

    if (std::ssize(seeds_) == i) seeds_.push_back({Tensor::zeros(device_, {1}, DType::F32), 0});
    const auto value = static_cast<float>(assumed == 0 ? 0 : term.weight * loss_scale / static_cast<double>(assumed));
    if (std::exchange(seeds_[i].value, value) != value) upload(seeds_[i].tensor, &value);
  }
  for (std::int64_t i = 0; i < terms_; ++i) loss.terms()[i].impl->seed = seeds_[i].tensor;
}

void StepLosses::keep(const Loss& loss) {
  for (const detail::LossTerm& term : loss.terms()) {
    if (slots_.size() == weights_.size()) slots_.emplace_back(device_, 1);
    backend_of(device_).copy(slots_[weights_.size()].data(), term.impl->totals.data(), sizeof(LossTotals));
    weights_.push_back(term.weight);
  }
}

void StepLosses::add_to(Readback& readback) {
  read_.resize(weights_.size());
  for (std::size_t i = 0; i < read_.size(); ++i) readback.add(slots_[i], read_[i]);
}

std::vector<TermTotals> StepLosses::totals() const {
  std::vector<TermTotals> totals;
  totals.reserve(terms_);
  for (const std::int64_t assumed : assumed_) totals.push_back({.least_assumed = assumed, .most_assumed = assumed});
  for (std::size_t i = 0; i < read_.size(); ++i) {
    totals[i % terms_].weighted_sum += weights_[i] * read_[i].front().sum;
    totals[i % terms_].targets += read_[i].front().count;
  }
  return totals;
}

void StepLosses::clear() { weights_.clear(); }

}  // namespace fp8train
