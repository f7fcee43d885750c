// CrossEntropy.
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

constexpr LossTotals kEarlier{.sum = 1.5, .count = std::int64_t{1} << 40};

/// Every fourth row is ignored, and the first two have the first and the last class.
std::vector<std::int32_t> draw_labels(Trial& trial, std::int64_t rows, std::int64_t classes) {
  std::vector<std::int32_t> labels(rows);
  for (std::int64_t r = 0; r < rows; ++r) {
    const std::int64_t label = r == 0 ? 0 : r == 1 ? classes - 1 : trial.below(classes);
    labels[r] = r % 4 == 2 ? kIgnoreLabel : static_cast<std::int32_t>(label);
  }
  return labels;
}

void cross_entropy(Trial& trial, DType dtype, DType grad_dtype, const Sample& sample) {
  const Array logits = trial.input(dtype, sample.shape, sample.fill);
  const std::int64_t classes = columns_of(logits);
  const std::vector<std::int32_t> labels = draw_labels(trial, rows_of(logits), classes);
  const Array seed = sample.bare ? Array() : trial.scalar(37.3);
  const op::CrossEntropy operation{.logits = logits,
                                   .labels = trial.indices(labels),
                                   .totals = trial.records<LossTotals>({kEarlier}),
                                   .seed = seed,
                                   .logits_grad = sample.bare ? Tensor() : trial.output(grad_dtype, sample.shape),
                                   .amax = trial.amax_output(sample.bare)};
  trial.run(operation);

  Sum loss(kEarlier.sum);
  std::int64_t count = kEarlier.count;
  Estimates grad(logits.size());
  for (std::int64_t r = 0; r < std::ssize(labels); ++r) {
    if (labels[r] < 0) continue;
    const double* row = &logits.values[r * classes];
    const Estimate log_sum = log_sum_exp(Estimates(row, row + classes));
    loss.add(log_sum - row[labels[r]]);
    ++count;
    for (std::int64_t c = 0; c < classes && !sample.bare; ++c) {
      grad[r * classes + c] = seed[0] * (exp(row[c] - log_sum) - (c == labels[r] ? 1 : 0));
    }
  }
  const LossTotals got = operation.totals.read().front();
  trial.expect("totals.sum", got.sum, loss.total());
  trial.expect("totals.count", static_cast<double>(got.count), static_cast<double>(count));
  if (!sample.bare) trial.expect_with_amax("logits_grad", operation.logits_grad, grad, operation.amax);
}

void label_past_the_last_class(Trial& trial, DType dtype) {
  const DeviceArray<LossTotals> totals = trial.records<LossTotals>({kEarlier});
  trial.run(
      op::CrossEntropy{.logits = trial.input(dtype, {3, 17}), .labels = trial.indices({0, 17, 1}), .totals = totals});
  trial.expect("totals.sum", totals.read().front().sum, kNan);
}

}  // namespace

void add_cross_entropy_cases(Table& table) {
  for (const DType dtype : kPlainDTypes) {
    for (const Sample& sample : samples(dtype)) {
      if (sample.shape.back() > 0) table.add("cross_entropy", cross_entropy, dtype, dtype, sample);
    }
    for (const DType grad_dtype : kPlainDTypes) {
      table.add("cross_entropy", cross_entropy, dtype, grad_dtype, Sample{{6, 33}, {.name = "negative", .mean = -200}});
    }
    table.add("cross_entropy", cross_entropy, dtype, dtype, Sample{{2, 50257}});
    table.add("cross_entropy with a label past the last class", label_past_the_last_class, dtype);
  }
  for (const Shape& shape : {Shape{2, 151936}, Shape{300, 5}}) {
    table.add("cross_entropy", cross_entropy, DType::BF16, DType::BF16, Sample{shape});
  }
}

}  // namespace fp8train::check
