#include "ops/loss.hpp"

#include <algorithm>
#include <cmath>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

LossTotals read_totals(const detail::LossImpl& loss) {
  if (!loss.computed) {
    fail<UsageError>(
        "a training loss can be read only after Engine::backward() of that loss; to get it at once, compute it under "
        "an "
        "Engine::Evaluation");
  }
  return loss.totals.read().front();
}

const detail::LossTerm& only_term(const Loss& loss, std::string_view function) {
  if (loss.terms().size() > 1) {
    fail<UsageError>("{}: a loss of {} terms has no one count of targets; call mean(), or keep and read each term",
                     function, loss.terms().size());
  }
  return loss.terms().front();
}

}  // namespace

Loss make_loss(const Device& device, Tape* tape, std::function<void(const detail::LossImpl&)> compute,
               std::function<std::int64_t()> count_targets) {
  const auto loss = std::make_shared<detail::LossImpl>();
  loss->totals = DeviceArray<LossTotals>(device, 1);
  loss->count_targets = std::move(count_targets);
  if (tape == nullptr) {
    compute(*loss);
    loss->computed = true;
  } else {
    loss->tape = tape->weak_from_this();
    loss->pass = tape->pass();
    tape->record([loss, compute = std::move(compute)] {
      if (!loss->seed.defined()) return;
      compute(*loss);
      loss->computed = true;
    });
  }
  return Loss({{.impl = loss}});
}

Loss::Loss(std::vector<detail::LossTerm> terms) : terms_(std::move(terms)) {}

double Loss::mean() const {
  double total = 0;
  for (const detail::LossTerm& term : terms_) {
    const LossTotals totals = read_totals(*term.impl);
    if (totals.count > 0) total += term.weight * totals.sum / static_cast<double>(totals.count);
  }
  return total;
}

double Loss::sum() const { return only_term(*this, "sum").weight * read_totals(*terms_.front().impl).sum; }

std::int64_t Loss::count() const { return read_totals(*only_term(*this, "count").impl).count; }

Loss Loss::with_step_targets(std::int64_t targets) const {
  Loss counted = *this;
  for (detail::LossTerm& term : counted.terms_) term.step_targets = targets;
  return counted;
}

Loss operator+(const Loss& a, const Loss& b) {
  std::vector<detail::LossTerm> terms = a.terms();
  for (const detail::LossTerm& term : b.terms()) {
    const auto same = std::ranges::find(terms, term.impl, &detail::LossTerm::impl);
    if (same == terms.end()) {
      terms.push_back(term);
      continue;
    }
    same->weight += term.weight;
    if (!same->step_targets) same->step_targets = term.step_targets;
  }
  return Loss(std::move(terms));
}

Loss operator*(double weight, const Loss& loss) {
  if (!std::isfinite(weight)) fail<UsageError>("a loss cannot be multiplied by {}", weight);
  std::vector<detail::LossTerm> terms = loss.terms();
  for (detail::LossTerm& term : terms) term.weight *= weight;
  return Loss(std::move(terms));
}

Loss operator-(const Loss& a, const Loss& b) { return a + -1.0 * b; }
Loss operator*(const Loss& loss, double weight) { return weight * loss; }
Loss operator/(const Loss& loss, double divisor) { return (1 / divisor) * loss; }

Loss sum_loss(const Tensor& losses) {
  require_plain("sum_loss", losses);
  Tape* tape = recording_tape(losses);
  const auto compute = [values = losses.detach(),
                        to_losses = Edge(tape != nullptr ? losses : Tensor())](const detail::LossImpl& loss) {
    Backend& backend = backend_of(values);
    backend.run(
        op::SumLosses{.losses = values.dtype() == DType::F32 ? values : values.to(DType::F32), .totals = loss.totals});
    if (!loss.seed.defined()) return;
    const Tensor gradient = empty_like(values);
    backend.run(op::Elementwise{.function = ElementFunction::Copy,
                                .shape = {1, 1, 1, 1, 1, values.numel()},
                                .a = {.tensor = loss.seed},
                                .out = {.tensor = gradient, .strides = {0, 0, 0, 0, 0, 1}}});
    to_losses.add(gradient);
  };
  return make_loss(losses.device(), tape, compute, [count = losses.numel()] { return count; });
}

}  // namespace fp8train
