#include "engine/step_measurements.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/check.hpp"
#include "core/readback.hpp"

namespace fp8train {
namespace {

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

StepMeasurements measure_on_this_rank(UnitStore& store, const Fp8Casts& casts, StepLosses& losses) {
  StepMeasurements seen;
  std::vector<double> squares;
  Readback readback(store.placement().device);
  readback.add(store.measure_gradients(), squares);
  readback.add(casts.pending(), seen.casts);
  losses.add_to(readback);
  readback.wait();
  seen.squares = store.squares_by_parameter(squares);
  seen.loss_terms = losses.totals();
  return seen;
}

/// Calls `visit` with each number or record, in a fixed order.
template <class Visit>
void for_each_item(StepMeasurements& seen, const Visit& visit) {
  for (TermTotals& term : seen.loss_terms) visit(term);
  for (double& square : seen.squares) visit(square);
  for (CastStats& stats : seen.casts) visit(stats);
}

/// One collective. Every rank adds in rank order, and so comes to the same decision.
void all_reduce(StepMeasurements& seen, Communicator& ranks) {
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

CastLosses losses_of(std::span<const CastStats> casts) {
  CastStats sum{};
  for (const CastStats& stats : casts) add(sum, stats);
  const auto elements = static_cast<double>(std::max<std::int64_t>(sum.elements, 1));
  return {.saturation = static_cast<double>(sum.saturated) / elements,
          .underflow = static_cast<double>(sum.underflowed) / elements};
}

}  // namespace

StepMeasurements measure_step(UnitStore& store, const Fp8Casts& casts, StepLosses& losses) {
  StepMeasurements seen = measure_on_this_rank(store, casts, losses);
  all_reduce(seen, *store.placement().ranks);
  return seen;
}

std::string first_non_finite(const StepMeasurements& seen, const Fp8Casts& casts) {
  if (const auto layer = casts.first_non_finite(seen.casts, Fp8Casts::Role::Input)) return "the input of " + *layer;
  for (const TermTotals& term : seen.loss_terms) {
    if (!std::isfinite(term.weighted_sum)) return "the loss";
  }
  const auto layer = casts.first_non_finite(seen.casts, Fp8Casts::Role::OutputGradient);
  return layer ? "the output gradient of " + *layer : "";
}

void add_cast_losses(StepReport& report, std::span<const CastStats> sites) {
  const CastLosses overall = losses_of(sites);
  report.fp8_saturation = overall.saturation;
  report.fp8_underflow = overall.underflow;
  // Pooled, a narrow input's losses would vanish among the elements of a wide gradient.
  for (std::size_t site = 0; site < sites.size(); site += 2) {
    const CastLosses input = losses_of(sites.subspan(site, 1));
    const CastLosses gradient = losses_of(sites.subspan(site + 1, 1));
    report.layer_losses.push_back({.saturation = std::max(input.saturation, gradient.saturation),
                                   .underflow = std::max(input.underflow, gradient.underflow)});
  }
}

}  // namespace fp8train
