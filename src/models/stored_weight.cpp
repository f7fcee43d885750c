#include "models/stored_weight.hpp"

#include <algorithm>
#include <memory>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"

namespace fp8train {
namespace {

constexpr std::int64_t kComparisonChunk = 1 << 18;

/// Replaces the last dotted part but one.
std::string with_module(std::string name, const std::string& module) {
  const std::size_t end = name.rfind('.');
  const std::size_t begin = name.rfind('.', end - 1) + 1;
  return name.replace(begin, end - begin, module);
}

}  // namespace

bool have_equal_values(const TensorSource& a, const TensorSource& b) {
  if (a.shape != b.shape) return false;
  const std::int64_t numel = numel_of(a.shape);
  std::vector<float> of_a;
  std::vector<float> of_b;
  for (std::int64_t first = 0; first < numel; first += kComparisonChunk) {
    of_a.resize(std::min(kComparisonChunk, numel - first));
    of_b.resize(of_a.size());
    a.read(first, of_a);
    b.read(first, of_b);
    if (of_a != of_b) return false;
  }
  return true;
}

TensorSource transposed(const TensorSource& matrix) {
  const std::int64_t rows = matrix.shape.at(0);
  const std::int64_t columns = matrix.shape.at(1);
  const auto all = std::make_shared<std::vector<float>>(rows * columns);
  matrix.read(0, *all);
  return {.shape = {columns, rows}, .read = [=](std::int64_t index, std::span<float> values) {
            for (float& value : values) {
              value = (*all)[index % rows * columns + index / rows];
              ++index;
            }
          }};
}

Shape StoredPart::file_shape() const {
  Shape whole = transposed ? Shape(shape.rbegin(), shape.rend()) : shape;
  if (stack) whole.insert(whole.begin(), stack->count);
  return whole;
}

std::int64_t StoredPart::first_element() const {
  return first_row == 0 ? 0 : first_row * numel_of(Shape(shape.begin() + 1, shape.end()));
}

std::pair<std::int64_t, std::span<float>> StoredPart::share_of(std::int64_t first, std::span<float> values) const {
  const std::int64_t begin = std::max(first, first_element());
  const std::int64_t end = std::min(first + std::ssize(values), first_element() + numel_of(shape));
  if (begin >= end) return {};
  return {begin - first_element(), values.subspan(begin - first, end - begin)};
}

std::vector<StoredPart> StoredWeight::parts(const Shape& shape) const {
  if (segments.empty()) return {{.names = names, .shape = shape, .transposed = transposed, .stack = stack}};
  std::vector<StoredPart> parts;
  std::int64_t rows = 0;
  for (const RowSegment& segment : segments) {
    StoredPart part{.first_row = rows, .shape = shape, .transposed = transposed};
    part.shape.at(0) = segment.rows;
    for (const std::string& name : names) part.names.push_back(with_module(name, segment.module));
    parts.push_back(std::move(part));
    rows += segment.rows;
  }
  if (rows != shape.at(0)) fail<UsageError>("the segments of {} have {} rows, not {}", names.front(), rows, shape[0]);
  return parts;
}

Initializer initializer_of(std::vector<std::pair<StoredPart, ReadValues>> sources) {
  return [sources = std::move(sources)](const InitialValues& piece) {
    for (const auto& [part, read] : sources)
      if (const auto [first, values] = part.share_of(piece.first, piece.values); !values.empty()) read(first, values);
  };
}

}  // namespace fp8train
