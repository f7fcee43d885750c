// Elementwise and Reduce.
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

struct ElementReference {
  std::string_view name;
  ElementFunction function;
  double (*at)(double a, double b);
  bool exact = true;  ///< Rounded once from the true result.
};

double nan_maximum(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }

constexpr std::array<ElementReference, 14> kElementReferences{{
    {"copy", ElementFunction::Copy, [](double a, double) { return a; }},
    {"exp", ElementFunction::Exp, [](double a, double) { return std::exp(a); }, false},
    {"log", ElementFunction::Log, [](double a, double) { return std::log(a); }, false},
    {"sqrt", ElementFunction::Sqrt, [](double a, double) { return std::sqrt(a); }},
    {"tanh", ElementFunction::Tanh, [](double a, double) { return std::tanh(a); }, false},
    {"sigmoid", ElementFunction::Sigmoid, [](double a, double) { return 1 / (1 + std::exp(-a)); }, false},
    {"softplus", ElementFunction::Softplus, [](double a, double) { return a > 40 ? a : std::log1p(std::exp(a)); },
     false},
    {"add", ElementFunction::Add, [](double a, double b) { return a + b; }},
    {"subtract", ElementFunction::Subtract, [](double a, double b) { return a - b; }},
    {"multiply", ElementFunction::Multiply, [](double a, double b) { return a * b; }},
    {"divide", ElementFunction::Divide, [](double a, double b) { return a / b; }},
    {"maximum", ElementFunction::Maximum, nan_maximum},
    {"greater", ElementFunction::Greater, [](double a, double b) { return a > b ? 1.0 : 0.0; }},
    {"equal", ElementFunction::Equal, [](double a, double b) { return a == b ? 1.0 : 0.0; }},
}};

/// An infinity or a NaN must come out as itself.
Estimate estimate_of(const ElementReference& reference, double a, double b) {
  const double value = reference.at(a, b);
  if (reference.exact || !std::isfinite(value)) return to_fp32(value);
  return {value, kFunctionError * std::abs(value) + kMinSubnormal};
}

/// Every pair of some values at which functions change their ways, and a sweep through all magnitudes.
void element_function(Fixture& test, const ElementReference& reference, DType dtype) {
  constexpr std::array kEdges{0.0, kMinSubnormal, 1e-40, 1e-20, 1e-4, 0.999, 1.0, 88.7, 89.0, 100.0, 3e38, kInfinity};
  Values edges{kNan};
  for (const double edge : kEdges) edges.insert(edges.end(), {edge, -edge});
  Values first;
  Values second;
  for (const double edge : edges) {
    first.insert(first.end(), edges.size(), edge);
    second.insert(second.end(), edges.begin(), edges.end());
  }
  for (const Fill& fill : {Fill{.reach = 200, .binades = 16}, Fill{.reach = 1e12, .binades = 63}}) {
    for (Values* values : {&first, &second}) std::ranges::copy(test.draw({700}, fill), std::back_inserter(*values));
  }
  const std::int64_t size = std::ssize(first);
  const Array a = test.input(dtype, {size}, first);
  const Array b = test.input(dtype, {size}, second);
  const Tensor out = test.output(dtype, {size});
  constexpr op::Extents kContiguous{0, 0, 0, 0, 0, 1};
  test.run(op::Elementwise{.function = reference.function,
                           .shape = {1, 1, 1, 1, 1, size},
                           .a = {a, 0, kContiguous},
                           .b = {b, 0, kContiguous},
                           .out = {out, 0, kContiguous}});

  Estimates expected;
  for (std::int64_t i = 0; i < size; ++i) expected.push_back(estimate_of(reference, a[i], b[i]));
  test.expect("out", out, expected);
}

struct Walk {
  std::string_view name;
  op::Extents shape;
  std::optional<op::Extents> a;  ///< Strides, or none for the scalar.
  std::optional<op::Extents> b;
  op::Extents out;
};

constexpr std::array kWalks{
    Walk{"empty", {1, 1, 1, 0, 2, 3}, {{0, 0, 0, 6, 3, 1}}, {}, {0, 0, 0, 6, 3, 1}},
    Walk{"scalars", {1, 1, 1, 1, 1, 1}, {}, {}, {}},
    Walk{"scalar first", {1, 1, 1, 1, 1, 1029}, {}, {{0, 0, 0, 0, 0, 1}}, {0, 0, 0, 0, 0, 1}},
    Walk{"row and column", {1, 1, 1, 1, 70, 531}, {{0, 0, 0, 0, 0, 1}}, {{0, 0, 0, 0, 1, 0}}, {0, 0, 0, 0, 531, 1}},
    Walk{"transposed", {1, 1, 1, 1, 37, 21}, {{0, 0, 0, 0, 1, 37}}, {}, {0, 0, 0, 0, 24, 1}},
    Walk{
        "six dimensions", {3, 2, 5, 4, 3, 2}, {{1, 0, 3, 15, 60, 180}}, {{0, 9, 0, 2, 0, 1}}, {2, 6, 12, 60, 240, 720}},
};

/// Subtracts, since that shows which operand is which. Each tensor has a dtype and an offset of its own.
void strided_walk(Fixture& test, const Walk& walk, DType dtype) {
  constexpr float kScalar = 0.3F;
  const auto element = [&](const op::Strided& layout, std::int64_t index) {
    std::int64_t at = layout.offset;
    for (int d = op::kMaxRank - 1; d >= 0; index /= walk.shape[d--]) at += index % walk.shape[d] * layout.strides[d];
    return at;
  };
  const std::int64_t size = numel_of(Shape(walk.shape.begin(), walk.shape.end()));
  const auto make = [&](op::Strided& layout, bool is_output) {
    const DType own = kPlainDTypes.at((static_cast<std::size_t>(dtype) + layout.offset) % kPlainDTypes.size());
    const Shape shape{size == 0 ? 1 : element(layout, size - 1) + 1};
    Array array = is_output ? test.in_out(own, shape) : test.input(own, shape);
    layout.tensor = array;
    return array;
  };
  op::Elementwise operation{.function = ElementFunction::Subtract,
                            .shape = walk.shape,
                            .a = {.offset = 1, .strides = walk.a.value_or(op::Extents{})},
                            .b = {.offset = 5, .strides = walk.b.value_or(op::Extents{})},
                            .scalar = kScalar,
                            .out = {.offset = 3, .strides = walk.out}};
  const Array a = walk.a ? make(operation.a, false) : Array();
  const Array b = walk.b ? make(operation.b, false) : Array();
  const Array out = make(operation.out, true);
  test.run(operation);

  Estimates expected = out.exact();
  for (std::int64_t i = 0; i < size; ++i) {
    expected[element(operation.out, i)] =
        to_fp32((walk.a ? a[element(operation.a, i)] : kScalar) - (walk.b ? b[element(operation.b, i)] : kScalar));
  }
  test.expect("out", out, expected);
}

struct NamedReduction {
  std::string_view name;
  Reduction function;
};

/// However many terms a sum has, it may be off by only a few roundings of their magnitudes' sum.
void reduce(Fixture& test, const NamedReduction& reduction, DType dtype, DType out_dtype, const Sample& sample) {
  const Array in = test.input(dtype, sample.shape, sample.fill);
  const std::int64_t inner = sample.shape[2];
  const Tensor out = test.output(out_dtype, {sample.shape[0], inner});
  test.run(op::Reduce{.function = reduction.function, .in = in, .out = out});

  const bool sums = reduction.function == Reduction::Sum;
  Estimates expected(out.numel(), sums ? 0 : -kInfinity);
  for (std::int64_t i = 0; i < in.size(); ++i) {
    Estimate& result = expected[i / (sample.shape[1] * inner) * inner + i % inner];
    result.value = sums ? result.value + in[i] : nan_maximum(result.value, in[i]);
    if (sums && std::isfinite(in[i])) result.error += 3 * kRoundoff * std::abs(in[i]);
  }
  test.expect("out", out, expected);
}

}  // namespace

void add_primitive_cases(Table& table) {
  for (const DType dtype : kPlainDTypes) {
    for (const auto& reference : kElementReferences) table.add("elementwise", element_function, reference, dtype);
    for (const Walk& walk : kWalks) table.add("elementwise", strided_walk, walk, dtype);
  }
  constexpr Fill kNegative{.name = "negative", .mean = -3};
  for (const NamedReduction& reduction : {NamedReduction{"sum", Reduction::Sum}, {"max", Reduction::Max}}) {
    for (const DType dtype : kPlainDTypes) {
      for (const Shape& shape :
           std::vector<Shape>{{0, 3, 2}, {2, 0, 3}, {2, 3, 0}, {1, 1, 1}, {131, 7, 1}, {3, 1029, 1}, {2, 700, 3}}) {
        table.add("reduce", reduce, reduction, dtype, dtype, Sample{shape, kNegative});
      }
      for (const Fill& fill : kNonFiniteFills) {
        table.add("reduce", reduce, reduction, dtype, DType::F32, Sample{{2, 150, 5}, fill});
      }
    }
    // In several bands.
    for (const Shape& shape : {Shape{1, 300000, 1}, Shape{2, 11000, 3}, Shape{1, 520, 520}}) {
      table.add("reduce", reduce, reduction, DType::F32, DType::F32, Sample{shape, kNegative});
    }
    table.add("reduce", reduce, reduction, DType::F32, DType::BF16, Sample{{2, 40000, 1}, kNanInside});
  }
}

}  // namespace fp8train::check
