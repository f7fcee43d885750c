// The differentiable operations that need no fused kernel.
#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <tuple>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "fp8train/ops.hpp"
#include "ops/operands.hpp"
#include "ops/tape.hpp"

namespace fp8train {
namespace {

using enum ElementFunction;

// ---- Kernels, without gradients

/// op::Strided, for any number of dimensions. Without a tensor it is the scalar.
struct View {
  Tensor tensor;
  std::int64_t offset = 0;
  Shape strides;
};

/// `x` as it broadcasts to `rank` dimensions.
View view_of(const Tensor& x, std::size_t rank) {
  View view{.tensor = x, .strides = Shape(rank)};
  std::int64_t stride = 1;
  for (std::size_t i = 1; x.defined() && i <= x.shape().size(); ++i) {
    const std::int64_t length = x.shape()[x.shape().size() - i];
    view.strides[rank - i] = length == 1 ? 0 : stride;
    stride *= length;
  }
  return view;
}

/// `x` from index `begin` of a dimension on.
View view_from(const Tensor& x, int dimension, std::int64_t begin) {
  View view = view_of(x, x.shape().size());
  view.offset = begin * view.strides[dimension];
  return view;
}

/// Merges neighbouring dimensions that are contiguous in all three views, so that the innermost loop is long.
void run_elementwise(ElementFunction function, const Shape& shape, const std::array<View, 3>& views, float scalar = 0) {
  if (numel_of(shape) == 0) return;
  op::Elementwise kernel{.function = function, .scalar = scalar};
  const std::array strided = {&kernel.a, &kernel.b, &kernel.out};
  for (int i = 0; i < 3; ++i) *strided[i] = {.tensor = views[i].tensor, .offset = views[i].offset};
  kernel.shape.fill(1);
  int place = op::kMaxRank - 1;
  for (auto d = std::ssize(shape) - 1; d >= 0; --d) {
    if (shape[d] == 1) continue;
    const auto continues = [&](int i) {
      return views[i].strides[d] == strided[i]->strides[place] * kernel.shape[place];
    };
    if (kernel.shape[place] > 1 && !(continues(0) && continues(1) && continues(2))) --place;
    if (place < 0) {
      fail<UsageError>("the shape {} is broadcast or cut in more than {} runs of dimensions", describe(shape),
                       op::kMaxRank);
    }
    if (kernel.shape[place] == 1)
      for (int i = 0; i < 3; ++i) strided[i]->strides[place] = views[i].strides[d];
    kernel.shape[place] *= shape[d];
  }
  backend_of(kernel.out.tensor).run(kernel);
}

void copy_view(const Shape& shape, const View& from, const View& to) {
  run_elementwise(Copy, shape, {from, view_of({}, shape.size()), to});
}

DType common_dtype(const Tensor& a, const Tensor& b) { return a.dtype() == b.dtype() ? a.dtype() : DType::F32; }

Shape broadcast_shape(std::string_view name, const Tensor& a, const Tensor& b) {
  const auto& [shorter, longer] = a.shape().size() < b.shape().size() ? std::tie(a, b) : std::tie(b, a);
  Shape shape = longer.shape();
  auto length = shape.end() - std::ssize(shorter.shape());
  for (const std::int64_t other : shorter.shape()) {
    if (*length != other && *length != 1 && other != 1)
      fail<UsageError>("{}: {} and {} do not broadcast to one shape", name, describe(a), describe(b));
    if (*length == 1) *length = other;
    ++length;
  }
  return shape;
}

Tensor compute(std::string_view name, ElementFunction function, const TensorOrScalar& a, const TensorOrScalar& b = 0) {
  if (a.is_scalar && b.is_scalar) fail<UsageError>("{}: one operand must be a tensor", name);
  const Tensor& first = a.is_scalar ? b.tensor : a.tensor;
  const Tensor& second = b.is_scalar ? a.tensor : b.tensor;
  require_plain(name, first);
  require_plain(name, second);
  require_device(name, second, first.device());
  Tensor out = Tensor::empty(first.device(), broadcast_shape(name, first, second), common_dtype(first, second));
  const std::size_t rank = out.shape().size();
  run_elementwise(function, out.shape(), {view_of(a.tensor, rank), view_of(b.tensor, rank), view_of(out, rank)},
                  a.is_scalar ? a.scalar : b.scalar);
  return out;
}

int checked_dimension(std::string_view name, const Tensor& x, int dimension) {
  require_plain(name, x);
  const auto rank = static_cast<int>(x.shape().size());
  if (dimension < -rank || dimension >= rank)
    fail<UsageError>("{}: {} has no dimension {}", name, describe(x), dimension);
  return dimension < 0 ? dimension + rank : dimension;
}

/// F32, with a length of 1 in that dimension.
Tensor reduce(Reduction function, const Tensor& x, int dimension) {
  Shape shape = x.shape();
  const std::int64_t length = std::exchange(shape[dimension], 1);
  const std::int64_t outer = numel_of({shape.begin(), shape.begin() + dimension});
  const std::int64_t inner = numel_of({shape.begin() + dimension, shape.end()});
  const Tensor out = Tensor::empty(x.device(), {outer, inner}, DType::F32);
  backend_of(x).run(op::Reduce{.function = function, .in = x.reshape({outer, length, inner}), .out = out});
  return out.reshape(shape);
}

/// Multiplies the matrices of two batches [batch, rows, columns] in pairs, either as it is or transposed.
Tensor batch_matmul(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b) {
  Tensor out =
      Tensor::empty(a.device(), {a.size(0), a.size(transpose_a ? 2 : 1), b.size(transpose_b ? 1 : 2)}, a.dtype());
  for (std::int64_t i = 0; i < a.size(0); ++i) {
    const auto matrix = [i](const Tensor& batch) { return as_matrix(batch.slice(i, i + 1)); };
    backend_of(a).run(op::Matmul{.a = matrix(a),
                                 .b = matrix(b),
                                 .a_transposed = transpose_a,
                                 .b_transposed = !transpose_b,  // op::Matmul sums along the rows of both.
                                 .out = matrix(out)});
  }
  return out;
}

/// F32 [count, features]: row i is the sum of the `rows` whose index is i.
Tensor scatter_add_rows(const Tensor& rows, const Tensor& indices, std::int64_t count) {
  Tensor table = Tensor::zeros(rows.device(), {count, columns_of(rows)}, DType::F32);
  backend_of(rows).run(op::ScatterAddRows{.rows = rows, .indices = indices, .table = table});
  return table;
}

// ---- Gradients

/// An input, and how the output's gradient gives the input's. That may still have the broadcast shape and any dtype.
struct Partial {
  Tensor input;
  std::function<Tensor(const Tensor& out_grad)> gradient;
};

/// Undoes a broadcast.
Tensor sum_to(Tensor x, const Shape& shape) {
  const auto added = std::ssize(x.shape()) - std::ssize(shape);
  for (int d = 0; d < std::ssize(x.shape()); ++d) {
    if (x.size(d) != (d < added ? 1 : shape[d - added])) x = reduce(Reduction::Sum, x, d);
  }
  return x.reshape(shape);
}

Tensor in_dtype(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : x.to(dtype); }

/// Puts `out` on the tape. Only the partials of inputs that await a gradient are kept, with what they have captured.
Tensor differentiable(const Tensor& out, const std::vector<Partial>& partials) {
  Tape* tape = nullptr;
  std::vector<std::function<void(const Tensor&)>> contributions;
  for (const auto& [input, gradient] : partials) {
    if (!input.defined() || recording_tape(input) == nullptr) continue;
    tape = recording_tape(input, tape);
    contributions.emplace_back([edge = Edge(input), shape = input.shape(), dtype = input.dtype(),
                                gradient = gradient](const Tensor& out_grad) {
      edge.add(in_dtype(sum_to(gradient(out_grad), shape), dtype));
    });
  }
  Tensor result = out.detach();  // The partials may hold `out`, which must stay off the tape.
  if (tape == nullptr) return result;
  tape->record(result, [contributions = std::move(contributions)](const Tensor& out_grad) {
    for (const auto& contribute : contributions) contribute(out_grad);
  });
  return result;
}

/// For a backward function, whose own arithmetic must stay off the tape.
TensorOrScalar constant(const TensorOrScalar& x) { return x.is_scalar ? x : x.tensor.detach(); }

Tensor unchanged(const Tensor& gradient) { return gradient; }

/// 1 where `a` is the larger, and ½ at a tie.
Tensor share_of_maximum(const TensorOrScalar& a, const TensorOrScalar& b) {
  return greater(a, b) + 0.5 * compute("maximum", Equal, a, b);
}

Tensor without_dimension(const Tensor& x, int dimension, const ReduceOptions& options) {
  Shape shape = x.shape();
  if (!options.keep_dim) shape.erase(shape.begin() + dimension);
  return x.reshape(shape);
}

}  // namespace

Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b) {
  return differentiable(compute("+", ElementFunction::Add, a, b), {{a.tensor, unchanged}, {b.tensor, unchanged}});
}

Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b) {
  return differentiable(compute("-", Subtract, a, b),
                        {{a.tensor, unchanged}, {b.tensor, [](const Tensor& g) { return -g; }}});
}

Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b) {
  const Tensor out = compute("*", Multiply, a, b);
  return differentiable(out, {{a.tensor, [b = constant(b)](const Tensor& g) { return g * b; }},
                              {b.tensor, [a = constant(a)](const Tensor& g) { return g * a; }}});
}

Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b) {
  const Tensor out = compute("/", Divide, a, b);
  return differentiable(out, {{a.tensor, [b = constant(b)](const Tensor& g) { return g / b; }},
                              {b.tensor, [out, b = constant(b)](const Tensor& g) { return -g * (out / b); }}});
}

Tensor math::maximum(const TensorOrScalar& a, const TensorOrScalar& b) {
  const Tensor out = compute("maximum", Maximum, a, b);
  const TensorOrScalar x = constant(a);
  const TensorOrScalar y = constant(b);
  return differentiable(out, {{a.tensor, [x, y](const Tensor& g) { return g * share_of_maximum(x, y); }},
                              {b.tensor, [x, y](const Tensor& g) { return g * share_of_maximum(y, x); }}});
}

Tensor math::greater(const TensorOrScalar& a, const TensorOrScalar& b) { return compute("greater", Greater, a, b); }

Tensor math::exp(const Tensor& x) {
  const Tensor out = compute("exp", Exp, x);
  return differentiable(out, {{x, [out](const Tensor& g) { return g * out; }}});
}

Tensor math::log(const Tensor& x) {
  return differentiable(compute("log", Log, x), {{x, [x = x.detach()](const Tensor& g) { return g / x; }}});
}

Tensor math::sqrt(const Tensor& x) {
  const Tensor out = compute("sqrt", Sqrt, x);
  return differentiable(out, {{x, [out](const Tensor& g) { return g / (2 * out); }}});
}

Tensor math::tanh(const Tensor& x) {
  const Tensor out = compute("tanh", Tanh, x);
  return differentiable(out, {{x, [out](const Tensor& g) { return g * ((1 - out) * (1 + out)); }}});
}

Tensor math::sigmoid(const Tensor& x) {
  const Tensor out = compute("sigmoid", Sigmoid, x);
  return differentiable(out, {{x, [out](const Tensor& g) { return g * (out * (1 - out)); }}});
}

Tensor math::softplus(const Tensor& x) {
  return differentiable(compute("softplus", Softplus, x),
                        {{x, [x = x.detach()](const Tensor& g) { return g * sigmoid(x); }}});
}

Tensor math::sum(const Tensor& x, int dimension, const ReduceOptions& options) {
  dimension = checked_dimension("sum", x, dimension);
  const auto spread = [shape = x.shape(), dtype = x.dtype()](const Tensor& g) {
    Tensor all = Tensor::empty(g.device(), shape, dtype);
    copy_view(shape, view_of(g, shape.size()), view_of(all, shape.size()));
    return all;
  };
  return without_dimension(differentiable(reduce(Reduction::Sum, x, dimension), {{x, spread}}), dimension, options);
}

Tensor math::max(const Tensor& x, int dimension, const ReduceOptions& options) {
  dimension = checked_dimension("max", x, dimension);
  const Tensor out = reduce(Reduction::Max, x, dimension);
  const auto share = [out, dimension, x = x.detach()](const Tensor& g) {
    const Tensor is_maximum = compute("max", Equal, x, out);
    return is_maximum * (g / reduce(Reduction::Sum, is_maximum, dimension));
  };
  return without_dimension(differentiable(out, {{x, share}}), dimension, options);
}

Tensor math::matmul(const Tensor& a, const Tensor& b) {
  require_plain("matmul", a);
  require_plain("matmul", b);
  require_device("matmul", b, a.device());
  const auto leading = [](const Tensor& x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  if (a.shape().size() < 2 || b.shape().size() < 2 || a.size(-1) != b.size(-2) ||
      (b.shape().size() > 2 && leading(a) != leading(b))) {
    fail<UsageError>("matmul: takes [..., m, k] and [k, n] or [..., k, n], but got {} and {}", describe(a),
                     describe(b));
  }
  const std::int64_t batch = numel_of(leading(b));
  const std::int64_t rows = b.shape().size() > 2 ? a.size(-2) : rows_of(a);
  const Tensor x = in_dtype(a, common_dtype(a, b)).reshape({batch, rows, a.size(-1)});
  const Tensor y = in_dtype(b, common_dtype(a, b)).reshape({batch, b.size(-2), b.size(-1)});
  return differentiable(batch_matmul(x.detach(), false, y.detach(), false),
                        {{x, [y = y.detach()](const Tensor& g) { return batch_matmul(g, false, y, true); }},
                         {y, [x = x.detach()](const Tensor& g) { return batch_matmul(x, true, g, false); }}})
      .reshape(with_columns(a.shape(), b.size(-1)));
}

Tensor math::transpose(const Tensor& x, int first, int second) {
  first = checked_dimension("transpose", x, first);
  second = checked_dimension("transpose", x, second);
  Shape shape = x.shape();
  View from = view_of(x, shape.size());
  std::swap(shape[first], shape[second]);
  std::swap(from.strides[first], from.strides[second]);
  const Tensor out = Tensor::empty(x.device(), shape, x.dtype());
  copy_view(shape, from, view_of(out, shape.size()));
  return differentiable(out, {{x, [first, second](const Tensor& g) { return transpose(g, first, second); }}});
}

Tensor math::slice(const Tensor& x, int dimension, std::int64_t begin, std::int64_t end) {
  dimension = checked_dimension("slice", x, dimension);
  if (begin < 0 || begin > end || end > x.size(dimension))
    fail<UsageError>("slice: [{}, {}) is outside dimension {} of {}", begin, end, dimension, describe(x));
  Shape shape = x.shape();
  shape[dimension] = end - begin;
  const Tensor out = Tensor::empty(x.device(), shape, x.dtype());
  copy_view(shape, view_from(x, dimension, begin), view_of(out, shape.size()));
  const auto pad = [all = x.shape(), dimension, begin](const Tensor& g) {
    Tensor padded = Tensor::zeros(g.device(), all, g.dtype());
    copy_view(g.shape(), view_of(g, all.size()), view_from(padded, dimension, begin));
    return padded;
  };
  return differentiable(out, {{x, pad}});
}

Tensor math::concat(const std::vector<Tensor>& parts, int dimension) {
  if (parts.empty()) fail<UsageError>("concat: there are no tensors");
  dimension = checked_dimension("concat", parts.front(), dimension);
  Shape shape = parts.front().shape();
  DType dtype = parts.front().dtype();
  std::int64_t length = 0;
  for (const Tensor& part : parts) {
    require_plain("concat", part);
    require_device("concat", part, parts.front().device());
    if (part.shape().size() == shape.size()) shape[dimension] = part.size(dimension);
    if (part.shape() != shape) {
      fail<UsageError>("concat: {} and {} differ outside dimension {}", describe(parts.front()), describe(part),
                       dimension);
    }
    if (part.dtype() != dtype) dtype = DType::F32;
    length += part.size(dimension);
  }
  shape[dimension] = length;

  const Tensor out = Tensor::empty(parts.front().device(), shape, dtype);
  std::vector<Partial> partials;
  std::int64_t begin = 0;
  for (const Tensor& part : parts) {
    const std::int64_t end = begin + part.size(dimension);
    copy_view(part.shape(), view_of(part, shape.size()), view_from(out, dimension, begin));
    partials.push_back({part, [dimension, begin, end](const Tensor& g) { return slice(g, dimension, begin, end); }});
    begin = end;
  }
  return differentiable(out, partials);
}

Tensor math::take_rows(const Tensor& x, const Tensor& indices) {
  require_plain("take_rows", x);
  require_indices("take_rows", indices);
  require_device("take_rows", indices, x.device());
  if (x.shape().size() != 2) fail<UsageError>("take_rows: {} is no matrix", describe(x));
  return differentiable(
      gather_rows(x, indices),
      {{x, [indices, rows = x.size(0)](const Tensor& g) { return scatter_add_rows(g, indices, rows); }}});
}

Tensor math::segment_sum(const Tensor& x, std::span<const std::int32_t> lengths) {
  require_plain("segment_sum", x);
  const auto is_negative = [](std::int32_t length) { return length < 0; };
  if (x.shape().empty() || x.shape().size() > 2 || std::ranges::any_of(lengths, is_negative) ||
      std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0}) != x.size(0)) {
    fail<UsageError>("segment_sum: {} lengths do not divide the rows of {}", lengths.size(), describe(x));
  }
  std::vector<std::int32_t> segments;
  for (std::int32_t i = 0; i < std::ssize(lengths); ++i) segments.insert(segments.end(), lengths[i], i);
  const Tensor indices = Tensor::from_host(x.device(), {x.size(0)}, segments);
  const Tensor rows = x.reshape({x.size(0), x.shape().size() == 2 ? x.size(1) : 1});
  Shape shape = x.shape();
  shape.front() = std::ssize(lengths);
  return differentiable(scatter_add_rows(rows, indices, std::ssize(lengths)),
                        {{rows, [indices](const Tensor& g) { return gather_rows(g, indices); }}})
      .reshape(shape);
}

}  // namespace fp8train
