// CrossEntropy and SumLosses.
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

constexpr LossTotals kEarlier{.sum = 1.5, .count = std::int64_t{1} << 40};
constexpr Fill kPastTheCap{.name = "past-the-cap", .reach = 100};

/// Every fourth row is ignored, and the first two have the first and the last class.
std::vector<std::int32_t> draw_labels(Fixture& test, std::int64_t rows, std::int64_t classes) {
  std::vector<std::int32_t> labels(rows);
  for (std::int64_t r = 0; r < rows; ++r) {
    const std::int64_t label = r == 0 ? 0 : r == 1 ? classes - 1 : test.below(classes);
    labels[r] = r % 4 == 2 ? kIgnoreLabel : static_cast<std::int32_t>(label);
  }
  return labels;
}

void expect_totals(Fixture& test, const DeviceArray<LossTotals>& totals, Estimate sum, std::int64_t count) {
  const LossTotals got = totals.read().front();
  test.expect("totals.sum", got.sum, sum);
  test.expect("totals.count", static_cast<double>(got.count), static_cast<double>(count));
}

struct CappedLogits {
  Estimates values;
  Estimates slopes;
};

CappedLogits capped(const double* logits, std::int64_t count, float softcap) {
  CappedLogits result{Estimates(logits, logits + count), Estimates(count, 1)};
  for (std::int64_t i = 0; i < count && softcap > 0; ++i) {
    const double exact = std::tanh(logits[i] / softcap);
    const Estimate tanh = rounded(exact, std::abs(exact) * kFunctionError + kMinSubnormal);
    result.values[i] = tanh * softcap;
    result.slopes[i] = 1 - tanh * tanh;
  }
  return result;
}

/// By row, the operation has a seed and a loss for each row, and no totals.
template <bool ByRow, int Softcap = 0>
void cross_entropy(Fixture& test, DType dtype, DType grad_dtype, const Sample& sample) {
  const Array logits = test.input(dtype, sample.shape, sample.fill);
  const std::int64_t classes = columns_of(logits);
  const std::vector<std::int32_t> labels = draw_labels(test, rows_of(logits), classes);
  const std::int64_t rows = std::ssize(labels);
  Array seed;
  if (!sample.bare) seed = ByRow ? test.input(DType::F32, {rows}) : test.scalar(37.3);
  const op::CrossEntropy operation{.logits = logits,
                                   .softcap = Softcap,
                                   .labels = test.indices(labels),
                                   .totals = ByRow ? DeviceArray<LossTotals>() : test.records<LossTotals>({kEarlier}),
                                   .losses = ByRow ? test.output(DType::F32, {rows}) : Tensor(),
                                   .seed = seed,
                                   .logits_grad = sample.bare ? Tensor() : test.output(grad_dtype, sample.shape),
                                   .amax = test.amax_output(sample.bare)};
  test.run(operation);

  Sum loss(kEarlier.sum);
  std::int64_t count = kEarlier.count;
  Estimates losses(rows);
  Estimates grad(logits.size());
  for (std::int64_t r = 0; r < rows; ++r) {
    if (labels[r] < 0) continue;
    const auto [row, slopes] = capped(&logits.values[r * classes], classes, Softcap);
    const Estimate log_sum = log_sum_exp(row);
    losses[r] = log_sum - row[labels[r]];
    loss.add(losses[r]);
    ++count;
    for (std::int64_t c = 0; c < classes && !sample.bare; ++c) {
      grad[r * classes + c] = seed[ByRow ? r : 0] * (exp(row[c] - log_sum) - (c == labels[r] ? 1 : 0)) * slopes[c];
    }
  }
  if constexpr (ByRow) {
    test.expect("losses", operation.losses, losses);
  } else {
    expect_totals(test, operation.totals, loss.total(), count);
  }
  if (!sample.bare) test.expect_with_amax("logits_grad", operation.logits_grad, grad, operation.amax);
}

void label_past_the_last_class(Fixture& test, DType dtype) {
  const DeviceArray<LossTotals> totals = test.records<LossTotals>({kEarlier});
  test.run(
      op::CrossEntropy{.logits = test.input(dtype, {3, 17}), .labels = test.indices({0, 17, 1}), .totals = totals});
  test.expect("totals.sum", totals.read().front().sum, kNan);
}

void sum_losses(Fixture& test, const Sample& sample) {
  const Array losses = test.input(DType::F32, sample.shape, sample.fill);
  const DeviceArray<LossTotals> totals = test.records<LossTotals>({kEarlier});
  test.run(op::SumLosses{.losses = losses, .totals = totals});

  Estimate sum = kEarlier.sum;
  for (const double loss : losses.values) sum = {sum.value + loss, sum.error + std::abs(loss) * 0x1p-40};
  expect_totals(test, totals, sum, kEarlier.count + losses.size());
}

}  // namespace

void add_cross_entropy_cases(Table& table) {
  for (const DType dtype : kPlainDTypes) {
    for (const Sample& sample : samples(dtype)) {
      if (sample.shape.back() > 0) table.add("cross_entropy", cross_entropy<false>, dtype, dtype, sample);
    }
    for (const DType grad_dtype : kPlainDTypes) {
      table.add("cross_entropy", cross_entropy<false>, dtype, grad_dtype,
                Sample{{6, 33}, {.name = "negative", .mean = -200}});
    }
    table.add("cross_entropy", cross_entropy<false>, dtype, dtype, Sample{{2, 50257}});
    for (const Sample& sample :
         {Sample{{0, 17}}, {{1, 5}}, {{10, 17}}, {{300, 5}}, {.shape = {6, 712}, .bare = true}}) {
      table.add("cross_entropy by row", cross_entropy<true>, dtype, dtype, sample);
    }
    std::vector<Sample> inputs{{{6, 33}}, {{5, 700}, kPastTheCap}, {.shape = {3, 17}, .bare = true}, {{5, 150}, kWide}};
    for (const Fill& fill : kNonFiniteFills) inputs.push_back({{4, 150}, fill});
    for (const Sample& sample : inputs) {
      table.add("cross_entropy capped at 30", cross_entropy<false, 30>, dtype, dtype, sample);
    }
    table.add("cross_entropy by row capped at 2", cross_entropy<true, 2>, dtype, dtype, Sample{{10, 17}});
    table.add("cross_entropy with a label past the last class", label_past_the_last_class, dtype);
  }
  for (const Sample& sample : samples(DType::BF16)) {
    if (!sample.bare) table.add("sum_losses", sum_losses, sample);
  }
  for (const Shape& shape : {Shape{2, 151936}, Shape{300, 5}}) {
    table.add("cross_entropy", cross_entropy<false>, DType::BF16, DType::BF16, Sample{shape});
  }
  table.add("cross_entropy capped at 30", cross_entropy<false, 30>, DType::F32, DType::BF16,
            Sample{{1, 262144}, kPastTheCap});
}

}  // namespace fp8train::check
