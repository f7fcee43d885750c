#include "ops/loss.hpp"

#include <algorithm>
#include <cmath>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "ops/differentiable.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

/// Logits held at once. Each chunk passes over the head's weight and its gradient, so a backend may ask for more.
constexpr std::int64_t kChunkLogits = std::int64_t{18} << 20;

LossTotals read_totals(const detail::LossImpl& loss) {
  if (!loss.computed) {
    fail<UsageError>(
        "a training loss can be read only after Engine::backward(); to get it at once, compute it under an "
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

/// Adds to the loss's totals. Returns the logits' gradient if the loss has a seed.
Tensor score(const detail::LossImpl& loss, const Tensor& logits, const Tensor& labels, DType gradient_dtype) {
  op::CrossEntropy operation{.logits = logits, .labels = labels, .totals = loss.totals, .seed = loss.seed};
  if (loss.seed.defined()) {
    operation.logits_grad = Tensor::empty(logits.device(), logits.shape(), gradient_dtype);
    operation.amax = attach_amax(operation.logits_grad);
  }
  backend_of(logits).run(operation);
  return operation.logits_grad;
}

Tensor gather_rows(const Tensor& table, const Tensor& indices) {
  Tensor out = Tensor::empty(table.device(), {indices.numel(), columns_of(table)}, table.dtype());
  backend_of(table).run(op::GatherRows{.table = table, .indices = indices, .out = out});
  return out;
}

/// The supervised rows of a batch, as I32 tensors.
struct Targets {
  Tensor rows;
  Tensor labels;
  Tensor place_of_row;  ///< For each row of the batch its index in `rows`, or -1.
};

Targets find_targets(const Device& device, std::span<const std::int32_t> labels, std::int64_t classes) {
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> kept;
  std::vector<std::int32_t> places(labels.size(), -1);
  for (std::int32_t row = 0; row < std::ssize(labels); ++row) {
    if (labels[row] == kIgnoreLabel) continue;
    if (labels[row] < 0 || labels[row] >= classes) {
      fail<UsageError>("cross_entropy: the label {} of row {} is not one of {} classes", labels[row], row, classes);
    }
    places[row] = static_cast<std::int32_t>(rows.size());
    rows.push_back(row);
    kept.push_back(labels[row]);
  }
  return {.rows = Tensor::from_host(device, {std::ssize(rows)}, rows),
          .labels = Tensor::from_host(device, {std::ssize(kept)}, kept),
          .place_of_row = Tensor::from_host(device, {std::ssize(places)}, places)};
}

/// Scores the projection of `x` in equal chunks. Writes `in_grad` if it is defined.
void score_in_chunks(const detail::LossImpl& loss, const Projection& layer, const Tensor& x, const Tensor& labels,
                     const Tensor& in_grad, Tape::Mode mode) {
  const std::int64_t rows = x.size(0);
  const std::int64_t most_rows =
      std::max(kChunkLogits / std::max<std::int64_t>(layer.out_features(), 1), backend_of(x).rows_per_weight_pass());
  const std::int64_t chunks = ceil_div(rows, most_rows);
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    const std::int64_t begin = rows * chunk / chunks;
    const std::int64_t end = rows * (chunk + 1) / chunks;
    // FP32, because real models' logits lie near ±100, where BF16 has steps of 0.5.
    const Tensor logits = Tensor::empty(x.device(), {end - begin, layer.out_features()}, DType::F32);
    const Operand saved = layer.forward(LayerInput{x.slice(begin, end)}, logits, mode);
    const Tensor logits_grad = score(loss, logits, labels.slice(begin, end), x.dtype());
    if (!logits_grad.defined()) continue;
    layer.backward(saved, logits_grad, in_grad.defined() ? in_grad.slice(begin, end) : Tensor());
  }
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

Loss cross_entropy(const Tensor& logits, const Tensor& labels) {
  require_plain("cross_entropy", logits);
  require_indices("cross_entropy", labels);
  require_device("cross_entropy", labels, logits.device());
  if (labels.numel() != rows_of(logits)) {
    fail<UsageError>("cross_entropy: {} does not hold one label for each row of {}", describe(labels),
                     describe(logits));
  }
  Tape* tape = recording_tape(logits);
  return make_loss(
      logits.device(), tape,
      [logits, labels, to_logits = Edge(tape != nullptr ? logits : Tensor())](const detail::LossImpl& loss) {
        to_logits.add(score(loss, logits, labels, logits.dtype()));
      },
      [labels] { return std::ranges::count_if(labels.to_floats(), [](float label) { return label >= 0; }); });
}

Loss linear_cross_entropy(Tape& tape, const Projection& layer, const Tensor& x, std::span<const std::int32_t> labels) {
  if (std::ssize(labels) != rows_of(x)) {
    fail<UsageError>("cross_entropy: {} labels are not one for each row of {}", labels.size(), describe(x));
  }
  const Targets targets = find_targets(x.device(), labels, layer.out_features());
  const Tensor supervised = gather_rows(x, targets.rows);
  const Edge to_x(tape.recording() ? x : Tensor());

  return make_loss(
      x.device(), tape.recording() ? &tape : nullptr,
      [=, mode = tape.mode](const detail::LossImpl& loss) {
        const Tensor in_grad = to_x ? empty_like(supervised) : Tensor();
        score_in_chunks(loss, layer, supervised, targets.labels, in_grad, mode);
        if (to_x) to_x.add(gather_rows(in_grad, targets.place_of_row));
      },
      [count = targets.rows.numel()] { return count; });
}

}  // namespace fp8train
