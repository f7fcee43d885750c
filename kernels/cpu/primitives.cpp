// Elementwise and Reduce.
#include <functional>
#include <numeric>
#include <utility>

#include "kernels/common/formats.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

// ---- Elementwise

constexpr int kLast = op::kMaxRank - 1;

template <class Body>
void with_plain_format(DType dtype, const Body& body) {
  if (dtype == DType::F32) return body(format::F32{});
  if (dtype == DType::BF16) return body(format::BF16{});
  body(format::F16{});
}

/// Moves strips of the iteration space from and to a tensor. A strip may cover many short rows.
class StridedElements {
 public:
  StridedElements(const op::Extents& shape, const op::Strided& layout)
      : shape_(shape), layout_(layout), elements_(layout.tensor), stride_(layout.strides[kLast]) {}

  /// An absent tensor gives `scalar`.
  void read(std::int64_t first, std::int64_t count, float scalar, float* strip) const {
    if (!elements_.defined()) return std::fill(strip, strip + count, scalar);
    for_each_run(first, count, strip, [&](std::int64_t element, std::int64_t run, float* to) {
      if (stride_ == 1) return elements_.read(element, run, to);
      with_plain_format(elements_.dtype(), [&]<class Format>(Format) {
        const auto* from = elements_.codes<typename Format::Code>() + element;
        if (stride_ == 0) return std::fill(to, to + run, Format::decode(*from));
        for (std::int64_t i = 0; i < run; ++i) to[i] = Format::decode(from[i * stride_]);
      });
    });
  }

  void write(std::int64_t first, std::int64_t count, float* strip) const {
    for_each_run(first, count, strip, [&](std::int64_t element, std::int64_t run, const float* from) {
      if (stride_ == 1) return elements_.write(element, run, from);
      with_plain_format(elements_.dtype(), [&]<class Format>(Format) {
        auto* to = elements_.codes<typename Format::Code>() + element;
        for (std::int64_t i = 0; i < run; ++i) to[i * stride_] = Format::encode(from[i]);
      });
    });
  }

 private:
  /// Calls body(first element in the tensor, count, place in the strip) for each run along the last dimension.
  template <class Body>
  void for_each_run(std::int64_t first, std::int64_t count, float* strip, const Body& body) const {
    const op::Extents& strides = layout_.strides;
    op::Extents index{};
    std::int64_t element = layout_.offset;
    for (int d = kLast; first > 0; first /= shape_[d--]) {
      index[d] = first % shape_[d];
      element += index[d] * strides[d];
    }
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t run = std::min(count - done, shape_[kLast] - index[kLast]);
      body(element, run, strip + done);
      done += run;
      element += run * stride_;
      index[kLast] += run;
      for (int d = kLast; d > 0 && index[d] == shape_[d]; --d) {
        element += strides[d - 1] - shape_[d] * strides[d];
        index[d] = 0;
        ++index[d - 1];
      }
    }
  }

  const op::Extents& shape_;
  const op::Strided& layout_;
  Elements elements_;
  std::int64_t stride_;
};

/// With a constant function, the loop vectorises.
template <ElementFunction Function>
void evaluate_strip(float* __restrict a, const float* __restrict b, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    a[i] = element::evaluate(Function, a[i], element::is_binary(Function) ? b[i] : 0);
  }
}

template <std::size_t... Functions>
constexpr auto strip_evaluators(std::index_sequence<Functions...> /*functions*/) {
  return std::array{evaluate_strip<static_cast<ElementFunction>(Functions)>...};
}

// ---- Reduce

template <Reduction Function, class Number>
void combine_into(double* __restrict results, const Number* __restrict values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) results[i] = element::combine(Function, results[i], values[i]);
}

/// Reduces `rows` rows that are `stride` elements apart to one, of `columns` up to a strip. Rows that lie end to end
/// are taken many at a time, as one wide row that is folded at the end, so that few columns fill the vectors too.
template <Reduction Function>
void reduce_rows(const Elements& in, std::int64_t first, Extent extent, std::int64_t stride, float* result) {
  const auto [rows, columns] = extent;
  std::int64_t abreast = columns == stride ? std::clamp<std::int64_t>(rows, 1, kStripSize / columns) : 1;
  Strip<double> partial;
  std::fill_n(partial.data, abreast * columns, element::identity(Function));
  for (std::int64_t row = 0; row < rows; row += abreast) {
    const std::int64_t count = std::min(abreast, rows - row) * columns;
    combine_into<Function>(partial.data, in.view(first + row * stride, count, result), count);
  }
  while (abreast > 1) {
    const std::int64_t kept = ceil_div(abreast, 2);
    combine_into<Function>(partial.data, partial.data + kept * columns, (abreast - kept) * columns);
    abreast = kept;
  }
  for (std::int64_t i = 0; i < columns; ++i) result[i] = static_cast<float>(partial[i]);
}

}  // namespace

void run(const Context& context, const op::Elementwise& op) {
  static constexpr auto kEvaluators =
      strip_evaluators(std::make_index_sequence<static_cast<std::size_t>(ElementFunction::Equal) + 1>());
  const auto evaluate = kEvaluators.at(static_cast<std::size_t>(op.function));
  const StridedElements a(op.shape, op.a);
  const StridedElements b(op.shape, op.b);
  const StridedElements out(op.shape, op.out);
  const std::int64_t size = std::accumulate(op.shape.begin(), op.shape.end(), std::int64_t{1}, std::multiplies());
  for_each_strip(context, size, [&](std::int64_t first, std::int64_t count) {
    Strip<> x;
    Strip<> y;
    a.read(first, count, op.scalar, x.data);
    if (element::is_binary(op.function)) b.read(first, count, op.scalar, y.data);
    evaluate(x.data, y.data, count);
    out.write(first, count, x.data);
  });
}

/// A long reduction is cut into bands for the threads, and their results are reduced in turn.
void run(const Context& context, const op::Reduce& op) {
  constexpr std::int64_t kLeastBandRows = 256;
  const std::int64_t outer = op.in.size(0);
  const std::int64_t rows = op.in.size(1);
  const std::int64_t inner = op.in.size(2);
  const std::int64_t width = std::min(inner, kStripSize);
  const std::int64_t height = std::max(grain_for(width), kLeastBandRows);
  const std::int64_t bands = std::max<std::int64_t>(ceil_div(rows, height), 1);
  const Tensor results = bands == 1 ? op.out : Tensor::empty(op.in.device(), {outer, bands, inner}, DType::F32);
  const Elements in(op.in);
  const Elements out(results);
  const auto reduce = op.function == Reduction::Sum ? reduce_rows<Reduction::Sum> : reduce_rows<Reduction::Max>;

  const Extent extent{.rows = outer * bands, .columns = inner};
  const std::int64_t pieces = extent.rows * ceil_div(inner, kStripSize);
  parallel_for(context, pieces, grain_for(std::min(rows, height) * width), [&](const Chunk& chunk) {
    for (std::int64_t index = chunk.begin; index < chunk.end; ++index) {
      const Piece piece = piece_at(index, extent, kStripSize);
      const std::int64_t top = piece.row % bands * height;
      Strip<> result;
      reduce(in, (piece.row / bands * rows + top) * inner + piece.column,
             {.rows = std::min(height, rows - top), .columns = piece.count}, inner, result.data);
      out.write(piece.first, piece.count, result.data);
    }
  });
  if (bands > 1) run(context, op::Reduce{.function = op.function, .in = results, .out = op.out});
}

FP8TRAIN_CPU_END
