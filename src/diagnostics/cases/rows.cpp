// ColumnSums, GatherRows and ScatterAddRows.
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

constexpr std::int64_t kTableRows = 13;
/// A streamed table comes in pieces. A prefix has the same contract as a table, so only the second piece is special.
constexpr std::int64_t kSecondPiece = 8;

/// Indices that repeat, and that reach two rows past each end of the table.
std::vector<std::int32_t> draw_indices(Fixture& test, std::int64_t count) {
  std::vector<std::int32_t> indices(count);
  for (std::int32_t& index : indices) index = static_cast<std::int32_t>(test.below(kTableRows + 4) - 2);
  return indices;
}

void column_sums(Fixture& test, DType dtype, const Sample& sample) {
  const Array in = test.input(dtype, sample.shape, sample.fill);
  const Array sums = test.in_out(DType::F32, {columns_of(in)});
  test.run(op::ColumnSums{.in = in, .sums = sums});

  Sums expected = sums.sums();
  for (std::int64_t i = 0; i < in.size(); ++i) expected[i % sums.size()].add(in[i]);
  test.expect("sums", sums, totals(expected));
}

void gather_rows(Fixture& test, DType dtype, const Sample& sample) {
  const Tensor out = test.output(dtype, sample.shape);
  const std::int64_t columns = columns_of(out);
  const Array table = test.input(dtype, {kTableRows, columns}, sample.fill);
  const std::vector<std::int32_t> indices = draw_indices(test, rows_of(out));
  const Tensor& rows = table;
  test.run(op::GatherRows{.table = rows.slice(0, kSecondPiece), .indices = test.indices(indices), .out = out});
  test.run(op::GatherRows{.table = rows.slice(kSecondPiece, kTableRows),
                          .indices = test.indices(indices),
                          .out = out,
                          .first_row = kSecondPiece});

  Estimates expected;
  for (const std::int32_t index : indices) {
    for (std::int64_t c = 0; c < columns; ++c) {
      expected.emplace_back(index < 0 ? 0 : index < kTableRows ? table[index * columns + c] : kNan);
    }
  }
  test.expect("out", out, expected);
}

/// The order of the additions is part of the contract, so the result is exact.
void scatter_add_rows(Fixture& test, DType dtype, const Sample& sample) {
  const Array rows = test.input(dtype, sample.shape, sample.fill);
  const std::int64_t columns = columns_of(rows);
  const Array table = test.in_out(DType::F32, {kTableRows, columns});
  const std::vector<std::int32_t> indices = draw_indices(test, rows_of(rows));
  const Tensor& sums = table;
  for (const auto& [first, end] : {std::pair(std::int64_t{0}, kSecondPiece), std::pair(kSecondPiece, kTableRows)}) {
    test.run(op::ScatterAddRows{
        .rows = rows, .indices = test.indices(indices), .table = sums.slice(first, end), .first_row = first});
  }

  Estimates expected = table.exact();
  for (std::int64_t i = 0; i < rows.size(); ++i) {
    const std::int32_t index = indices[i / columns];
    if (index < 0 || index >= kTableRows) continue;
    double& sum = expected[index * columns + i % columns].value;
    sum = to_fp32(sum + rows[i]);
  }
  test.expect("table", table, expected);
}

}  // namespace

void add_row_cases(Table& table) {
  for (const DType dtype : kPlainDTypes) {
    std::vector<Sample> inputs = samples(dtype);
    inputs.push_back({{1100, 9}});  // So many rows that a GPU sums and sorts them in stages.
    for (const Sample& sample : inputs) {
      if (sample.bare) continue;
      table.add("column_sums", column_sums, dtype, sample);
      table.add("gather_rows", gather_rows, dtype, sample);
      table.add("scatter_add_rows", scatter_add_rows, dtype, sample);
    }
  }
}

}  // namespace fp8train::check
