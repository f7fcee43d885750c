// Gathering, scattering, summing and transposing the rows of a matrix.
#include <limits>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

void add_elements(float* sums, const Elements& in, std::int64_t first, std::int64_t count) {
  Strip<> buffer;
  for (std::int64_t offset = 0; offset < count; offset += kStripSize) {
    const std::int64_t part = std::min(kStripSize, count - offset);
    add_to(sums + offset, in.view(first + offset, part, buffer.data), part);
  }
}

template <class Element>
void transpose_stored(const Context& context, const Tensor& from, const Tensor& to) {
  constexpr std::int64_t kBandRows = 64;
  const Extent extent = extent_of(from);
  const auto* in = from.data<Element>();
  auto* out = to.data<Element>();
  parallel_for(context, extent.rows, kBandRows, [&](const Chunk& band) {
    for (std::int64_t column = 0; column < extent.columns; ++column) {
      for (std::int64_t row = band.begin; row < band.end; ++row) {
        out[column * extent.rows + row] = in[row * extent.columns + column];
      }
    }
  });
}

/// In order. A few rows at a time, so that a sum is not stored and loaded again for each.
template <DType D>
void add_rows(float* sums, const Stored<D>* rows, Extent extent) {
  constexpr std::int64_t kRows = 8;
  for (std::int64_t first = 0; first < extent.rows; first += kRows) {
    const std::int64_t end = std::min(first + kRows, extent.rows);
    for (std::int64_t column = 0; column < extent.columns; column += kLanes) {
      const std::int64_t count = extent.columns - column;
      Floats sum = load(sums + column, count);
      for (std::int64_t row = first; row < end; ++row) sum += load<D>(rows + row * extent.columns + column, count);
      store(sums + column, sum, count);
    }
  }
}

}  // namespace

void run(const Context& context, const op::Transpose& op) {
  transpose_stored<std::uint8_t>(context, op.in, op.out);
  transpose_stored<float>(context, op.in.scales(), op.out.scales());
}

void run(const Context& context, const op::ColumnSums& op) {
  const Elements in(op.in);
  const Extent extent = extent_of(op.in);
  const ColumnTotals totals(context, extent);
  parallel_for(context, extent.rows, totals.grain(), [&](const Chunk& chunk) {
    float* sums = totals.start(chunk);
    with_plain_dtype(in.dtype(), [&]<DType D>() {
      add_rows<D>(sums, in.codes<Stored<D>>() + chunk.begin * extent.columns,
                  {chunk.end - chunk.begin, extent.columns});
    });
  });
  totals.add_into(op.sums);
}

void run(const Context& context, const op::GatherRows& op) {
  const Elements table(op.table);
  const Elements out(op.out);
  const Extent extent = extent_of(op.table);
  const auto* indices = op.indices.data<std::int32_t>();
  for_each_piece(context, {.rows = op.indices.numel(), .columns = extent.columns}, kStripSize, [&](const Piece& piece) {
    const std::int64_t index = indices[piece.row] - op.first_row;
    Strip<> values;
    if (index >= 0 && index < extent.rows) {
      table.read(index * extent.columns + piece.column, piece.count, values.data);
    } else if (op.first_row > 0) {
      return;
    } else {
      std::fill_n(values.data, piece.count, index < 0 ? 0.0F : std::numeric_limits<float>::quiet_NaN());
    }
    out.write(piece.first, piece.count, values.data);
  });
}

void run(const Context& context, const op::ScatterAddRows& op) {
  const Elements rows(op.rows);
  const Extent extent = extent_of(op.table);
  auto* table = op.table.data<float>();
  const auto* indices = op.indices.data<std::int32_t>();
  const std::int64_t count = op.indices.numel();
  // Indices may repeat, so the threads share out the columns.
  parallel_for(context, extent.columns, round_up(grain_for(count), kThreadSpacing), [&](const Chunk& chunk) {
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t row = indices[i] - op.first_row;
      if (row < 0 || row >= extent.rows) continue;
      add_elements(table + row * extent.columns + chunk.begin, rows, i * extent.columns + chunk.begin,
                   chunk.end - chunk.begin);
    }
  });
}

FP8TRAIN_CPU_END
