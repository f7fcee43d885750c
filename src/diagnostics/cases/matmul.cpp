// Matmul, in each form in which a linear layer uses it, and in those that only the contract allows.
#include <algorithm>
#include <numeric>

#include "diagnostics/cases/references.hpp"
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

struct Layout {
  std::string_view name;
  bool a_transposed = false;
  bool b_transposed = false;
  bool bias = false;
  bool accumulate = false;
  bool is_gradient = false;
  bool fixed_point = false;
};

constexpr Layout kForward{.name = "forward", .bias = true};
constexpr Layout kInputGradient{.name = "input-gradient", .b_transposed = true, .is_gradient = true};
constexpr Layout kWeightGradient{
    .name = "weight-gradient", .a_transposed = true, .b_transposed = true, .accumulate = true, .is_gradient = true};
/// Block scales run along the sum, so these operands are copies that were transposed before the cast.
constexpr Layout kBlockWeightGradient{.name = "weight-gradient", .accumulate = true, .is_gradient = true};
constexpr Layout kBlockInputGradient{.name = "input-gradient", .is_gradient = true};
constexpr Layout kWithoutBias{.name = "without-bias"};
constexpr Layout kTheRest{
    .name = "a-transposed-bias-accumulate", .a_transposed = true, .bias = true, .accumulate = true};

/// A language model's head in an FP8 run.
constexpr Layout kHeadForward{.name = "head-forward", .fixed_point = true};
constexpr Layout kHeadInputGradient{
    .name = "head-input-gradient", .b_transposed = true, .is_gradient = true, .fixed_point = true};
constexpr Layout kHeadWeightGradient{.name = "head-weight-gradient",
                                     .a_transposed = true,
                                     .b_transposed = true,
                                     .accumulate = true,
                                     .is_gradient = true,
                                     .fixed_point = true};

/// 10,000 times the others, as are the largest activations of real models.
constexpr Fill kOutlier{.name = "outlier", .special = 1e4, .position = 0.5};
constexpr Fill kZeroRows{.name = "zero-rows", .zero_blocks = true};

struct Variant {
  Layout layout;
  Storage a;
  Storage b;
  DType out;
};

/// An operand [rows, depth], stored transposed or not; its values are given as if it were not.
Array operand(Fixture& test, Storage storage, std::int64_t rows, std::int64_t depth, bool transposed,
              const Fill& fill) {
  if (!transposed) return test.input(storage, {rows, depth}, fill);
  const Array stored = test.input(storage, {depth, rows}, fill);
  return {stored.tensor, transpose(stored.values, depth, rows)};
}

/// How far rounding to fixed point may move each number of an operand's rows.
Values fixed_point_errors(const Values& values, std::int64_t depth, DType dtype, bool keeps_sums) {
  const int significant_bits = dtype == DType::BF16 ? 8 : 4;
  Values errors;
  for (auto first = values.begin(); first != values.end(); first += depth) {
    const Values row(first, first + depth);
    const double norm = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    const double step = std::max({0x1p-13 * amax_of(row), 0x1p-14 * norm, kMinNormal});
    for (const double value : row) {
      const bool exact = std::abs(value) >= std::ldexp(step, significant_bits - 1);
      const double to_nearest = exact ? 0 : std::min(step / 2, std::abs(value));
      errors.push_back(keeps_sums && value != 0 ? 1.1 * step : to_nearest);
    }
  }
  return errors;
}

/// Matrix instructions may take a subnormal operand, product or partial sum for zero. A per-tensor scale is applied
/// to the finished sum, and so makes nothing subnormal before that.
Estimate term(Estimate a, Estimate b, Scaling scaling) {
  const double product = a.value * b.value;
  const double inherited = a.error * std::abs(b.value) + b.error * (std::abs(a.value) + a.error);
  const bool exact = scaling == Scaling::PerTensor || product == 0;
  const bool flushed = std::min(std::abs(a.value), std::abs(b.value)) < kMinNormal;
  return {product, inherited + (exact ? 0 : kMinNormal + (flushed ? std::abs(product) : 0))};
}

/// `size` is [rows, columns, depth].
void matmul(Fixture& test, const Layout& layout, Storage a_storage, Storage b_storage, DType dtype, const Shape& size,
            const Fill& a_fill, const Fill& b_fill) {
  const std::int64_t rows = size[0];
  const std::int64_t columns = size[1];
  const std::int64_t depth = size[2];
  const Array a = operand(test, a_storage, rows, depth, layout.a_transposed, a_fill);
  const Array b = operand(test, b_storage, columns, depth, layout.b_transposed, b_fill);
  const Array bias = layout.bias ? test.input(DType::F32, {columns}) : Array();
  const Array out =
      layout.accumulate ? test.in_out(dtype, {rows, columns}) : Array{test.output(dtype, {rows, columns})};
  const op::Matmul operation{.a = a,
                             .b = b,
                             .a_transposed = layout.a_transposed,
                             .b_transposed = layout.b_transposed,
                             .bias = bias,
                             .out = out,
                             .accumulate = layout.accumulate,
                             .is_gradient = layout.is_gradient,
                             .fixed_point = layout.fixed_point};
  test.run(operation);

  const bool fixed_point = test.accuracy().fixed_point && operation.allows_fixed_point();
  const auto errors_of = [&](const Array& array, bool keeps_sums) {
    return fixed_point ? fixed_point_errors(array.values, depth, a_storage.dtype, keeps_sums)
                       : Values(array.values.size());
  };
  const Values a_errors = errors_of(a, layout.is_gradient);
  const Values b_errors = errors_of(b, false);
  const int bits = sum_bits(test.accuracy(), a_storage.dtype);
  Estimates expected;
  for (std::int64_t r = 0; r < rows; ++r) {
    for (std::int64_t c = 0; c < columns; ++c) {
      // A kernel may start its sum from the bias or from `out`, so they count among the terms.
      Sum sum(layout.accumulate ? out[r * columns + c] : 0);
      if (layout.bias) sum.add(bias[c]);
      double carried = 0;  // Errors that are carried along a row add up like a random walk.
      for (std::int64_t i = r * depth, j = c * depth; i < (r + 1) * depth; ++i, ++j) {
        sum.add(term({a[i], layout.is_gradient ? 0 : a_errors[i]}, {b[j], b_errors[j]}, a_storage.scaling));
        if (layout.is_gradient) carried += a_errors[i] * b[j] * a_errors[i] * b[j];
      }
      Estimate total = sum.total(bits);
      if (carried > 0) total.error += 3 * std::sqrt(carried);
      if (layout.bias && test.accuracy().narrow_bias) total.error += narrowing_error(dtype, total.value, bias[c]);
      expected.push_back(total);
    }
  }
  test.expect("out", out, expected);
}

void add_case(Table& table, const Variant& variant, const Shape& size, const Fill& a = kNormal,
              const Fill& b = kNormal) {
  table.add("matmul", matmul, variant.layout, variant.a, variant.b, variant.out, size, a, b);
}

/// Each of three lengths as the rows, the columns and the depth.
void add_rotations(Table& table, const Variant& variant, Shape size) {
  for (int turn = 0; turn < 3; ++turn) {
    add_case(table, variant, size);
    std::rotate(size.begin(), size.begin() + 1, size.end());
  }
}

void add_small_cases(Table& table, const Variant& variant) {
  add_rotations(table, variant, {0, 10, 17});
  add_rotations(table, variant, {1, 10, 17});
  add_rotations(table, variant, {10, 17, 712});
  add_case(table, variant, {1, 1, 1});
  add_case(table, variant, {4, 37, 75}, kNormal, kNanInside);
  add_case(table, variant, {130, 133, 131});
  const Shape size{7, 19, 150};
  for (const Fill& fill : {kZeros, kTiny, kWide}) add_case(table, variant, size, fill);
  for (const Fill& fill : kNonFiniteFills) add_case(table, variant, size, fill);
  add_case(table, variant, size, kNormal, kNanInside);
  add_case(table, variant, size, kNormal, kOutlier);
  add_case(table, variant, size, kOutlier, kOutlier);
  add_case(table, variant, {7, 19, 128}, kZeroRows, kZeroRows);
}

}  // namespace

void add_matmul_cases(Table& table) {
  const Storage e4m3(DType::E4M3, Scaling::PerTensor);
  const Storage e5m2(DType::E5M2, Scaling::PerTensor);
  const Storage blocks(DType::E4M3, Scaling::Block);
  const Storage tiles(DType::E4M3, Scaling::Tile);
  const Storage mx(DType::E4M3, Scaling::MxBlock);
  const Shape crosses_cache_blocks{37, 100, 3100};

  const std::vector<Variant> fp8_layers{{kForward, e4m3, e4m3, DType::BF16},
                                        {kInputGradient, e5m2, e4m3, DType::F32},
                                        {kWeightGradient, e5m2, e4m3, DType::F32},
                                        {kForward, blocks, tiles, DType::F32},
                                        {kInputGradient, blocks, tiles, DType::BF16},
                                        {kBlockWeightGradient, blocks, blocks, DType::F32},
                                        {kForward, mx, mx, DType::BF16},
                                        {kBlockInputGradient, mx, mx, DType::F16},
                                        {kBlockWeightGradient, mx, mx, DType::F32}};
  for (const Variant& variant : fp8_layers) {
    add_small_cases(table, variant);
    add_rotations(table, variant, {1, 3, 50257});
    add_case(table, variant, crosses_cache_blocks);
  }
  for (const DType dtype : kPlainDTypes) {
    const std::vector<Variant> layer{{kForward, dtype, dtype, dtype},
                                     {kInputGradient, dtype, dtype, dtype},
                                     {kWeightGradient, dtype, dtype, DType::F32}};
    for (const Variant& variant : layer) {
      add_small_cases(table, variant);
      add_case(table, variant, {32, 48, 80});
      if (dtype != DType::F32)
        add_rotations(table, variant, {3, 16, 1029});  // As an odd vocabulary, which a GPU splits.
    }
    add_case(table, layer[static_cast<std::size_t>(dtype)], crosses_cache_blocks);
  }
  for (const Layout& layout : {kHeadForward, kHeadInputGradient, kHeadWeightGradient}) {
    const Variant head{layout, DType::BF16, DType::BF16, DType::F32};
    add_small_cases(table, head);
    add_case(table, head, {7, 19, 150}, kHuge);
  }
  add_case(table, fp8_layers.front(), {1100, 40, 130});
  add_case(table, {kForward, blocks, tiles, DType::BF16}, {1101, 16, 144});

  // Lengths that tensor cores take as they are, with every combination of dtypes and bias that training uses.
  const Shape aligned{32, 144, 272};
  for (const Variant& variant : fp8_layers) add_case(table, variant, aligned);
  for (const DType half : {DType::BF16, DType::F16}) {
    add_case(table, {kInputGradient, e5m2, e4m3, half}, aligned);
    add_case(table, {kInputGradient, e4m3, e4m3, half}, aligned);
    add_case(table, {kWithoutBias, e4m3, e4m3, half}, aligned);
    add_case(table, {kForward, blocks, tiles, half}, aligned);
    add_case(table, {kWithoutBias, half, half, DType::F32}, aligned);
  }
  add_case(table, {kForward, e4m3, e4m3, DType::F16}, aligned);
  add_case(table, {kWeightGradient, e4m3, e4m3, DType::F32}, aligned);
  add_case(table, {kForward, blocks, tiles, DType::BF16}, {1032, 16, 144});
  add_case(table, {kWithoutBias, mx, mx, DType::BF16}, {160, 272, 288}, kWide);

  const std::vector<Variant> others{{kWithoutBias, DType::F32, DType::F32, DType::BF16},
                                    {kWithoutBias, DType::BF16, DType::BF16, DType::F32},
                                    {kWithoutBias, e4m3, e5m2, DType::F16},
                                    {kWithoutBias, tiles, {DType::E5M2, Scaling::Block}, DType::F16},
                                    {kWithoutBias, {DType::E5M2, Scaling::MxBlock}, mx, DType::F32},
                                    {kTheRest, DType::F16, DType::F16, DType::F32},
                                    {kTheRest, e5m2, e5m2, DType::F32},
                                    {kTheRest, tiles, tiles, DType::F32}};
  for (const Variant& variant : others) add_rotations(table, variant, {17, 130, 260});
}

}  // namespace fp8train::check
