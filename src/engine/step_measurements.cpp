#include "engine/step_measurements.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/check.hpp"
#include "core/readback.hpp"

namespace fp8train {
namespace {

/// What one rank, or all together, saw of a step.
struct Observations {
  std::vector<TermTotals> loss_terms;
  std::vector<double> squares;  ///< Of each trained parameter's gradient.
  std::vector<CastStats> casts;
};

void add(TermTotals& all, const TermTotals& part) {
  all = {.weighted_sum = all.weighted_sum + part.weighted_sum,
         .targets = all.targets + part.targets,
         .least_assumed = std::min(all.least_assumed, part.least_assumed),
         .most_assumed = std::max(all.most_assumed, part.most_assumed)};
}

void add(double& sum, double part) { sum += part; }

void add(CastStats& sum, const CastStats& part) {
  sum.amax = std::isnan(part.amax) ? part.amax : std::max(sum.amax, part.amax);  // std::max keeps a first NaN.
  sum.elements += part.elements;
  sum.saturated += part.saturated;
  sum.underflowed += part.underflowed;
}

Observations observe(const Device& device, UnitStore& store, const Fp8Casts& casts, StepLosses& losses) {
  Observations seen{.squares = std::vector<double>(store.trained_names().size())};
  std::vector<double> squares;
  Readback readback(device);
  readback.add(store.measure_gradients(), squares);
  readback.add(casts.pending(), seen.casts);
  losses.add_to(readback);
  readback.wait();

  for (std::size_t i = 0; i < squares.size(); ++i) seen.squares[store.measured()[i]] = squares[i];
  seen.loss_terms = losses.totals();
  return seen;
}

/// Calls `visit` with each number or record, in a fixed order.
template <class Visit>
void for_each_item(Observations& seen, const Visit& visit) {
  for (TermTotals& term : seen.loss_terms) visit(term);
  for (double& square : seen.squares) visit(square);
  for (CastStats& stats : seen.casts) visit(stats);
}

/// One collective. Every rank adds in rank order, and so comes to the same decision.
void add_all_ranks(Observations& seen, Communicator& ranks) {
  std::string mine;
  for_each_item(seen, [&]<class Item>(Item& item) {
    mine.append(reinterpret_cast<const char*>(&item), sizeof(Item));
    item = {};
  });
  for (const std::string& bytes : ranks.all_gather("taking a step", mine)) {
    if (bytes.size() != mine.size()) fail<UsageError>("step: the ranks' losses differ in their number of terms");
    const char* next = bytes.data();
    for_each_item(seen, [&]<class Item>(Item& sum) {
      Item part{};
      std::memcpy(&part, std::exchange(next, next + sizeof(Item)), sizeof(Item));
      add(sum, part);
    });
  }
}

/// Searches in the order of computation, so that it finds the cause rather than an effect.
std::string find_non_finite(const Observations& seen, const Fp8Casts& casts, const UnitStore& store) {
  if (const auto layer = casts.first_non_finite(seen.casts, Fp8Casts::Role::Input)) return "the input of " + *layer;
  for (const TermTotals& term : seen.loss_terms) {
    if (!std::isfinite(term.weighted_sum)) return "the loss";
  }
  if (const auto layer = casts.first_non_finite(seen.casts, Fp8Casts::Role::OutputGradient)) {
    return "the output gradient of " + *layer;
  }
  for (std::size_t i = seen.squares.size(); i-- > 0;) {
    if (!std::isfinite(seen.squares[i])) return "the gradient of " + store.trained_names()[i];
  }
  return {};
}

}  // namespace

CastLosses losses_of(std::span<const CastStats> casts) {
  CastStats sum{};
  for (const CastStats& stats : casts) add(sum, stats);
  const auto elements = static_cast<double>(std::max<std::int64_t>(sum.elements, 1));
  return {.saturation = static_cast<double>(sum.saturated) / elements,
          .underflow = static_cast<double>(sum.underflowed) / elements};
}

StepMeasurements measure_step(const Placement& placement, UnitStore& store, const Fp8Casts& casts, StepLosses& losses) {
  Observations seen = observe(placement.device, store, casts, losses);
  add_all_ranks(seen, *placement.ranks);
  return {.loss_terms = seen.loss_terms,
          .gradient_norm = std::sqrt(std::accumulate(seen.squares.begin(), seen.squares.end(), 0.0)),
          .casts = seen.casts,
          .first_non_finite = find_non_finite(seen, casts, store)};
}

}  // namespace fp8train
