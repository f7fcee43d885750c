// CausalConvolve and CausalConvolveBackward.
#include <fmt/ranges.h>

#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

struct CausalSetup {
  std::vector<std::int32_t> lengths;
  std::int64_t channels = 5;
  std::int64_t width = 4;
  std::int32_t past = 0;  ///< Earlier tokens of the first sequence. With any, there is no backward pass.
  Fill fill = kNormal;
  bool bare = false;  ///< The filters are F32, and get no gradient.
};

std::string label(const CausalSetup& setup) {
  return fmt::format("lengths {} after {} filters {}x{} {}{}", fmt::join(setup.lengths, ","), setup.past,
                     setup.channels, setup.width, setup.fill.name, setup.bare ? " bare" : "");
}

void causal_convolve(Fixture& test, DType dtype, const CausalSetup& setup) {
  std::vector<std::int32_t> positions;
  for (const std::int32_t length : setup.lengths) {
    const std::int32_t first = positions.empty() ? setup.past : 0;
    for (std::int32_t i = 0; i < length; ++i) positions.push_back(first + i);
  }
  const std::int64_t channels = setup.channels;
  const Shape shape{std::ssize(positions), channels};
  const Array in = test.input(dtype, {setup.past + shape[0], channels}, setup.fill);
  const Array filters = test.input(setup.bare ? DType::F32 : dtype, {channels, 1, setup.width});
  const Array out_grad = test.input(dtype, shape);
  const Array filters_grad = test.in_out(DType::F32, filters.tensor.shape());

  Estimates out;
  Sums in_sums(in.size());
  Sums filter_sums = filters_grad.sums();
  for (std::int64_t i = 0; i < out_grad.size(); ++i) {
    const std::int64_t taps = std::min(setup.width, positions[i / channels] + std::int64_t{1});
    const auto input = [&](std::int64_t distance) { return i + (setup.past - distance) * channels; };
    const auto weight = [&](std::int64_t distance) { return (i % channels + 1) * setup.width - 1 - distance; };
    Sum sum;
    for (std::int64_t d = 0; d < taps; ++d) sum.add(filters[weight(d)] * in[input(d)]);
    const Estimate x = sum.total();
    const Estimate gate = 1 / (1 + exp(0 - x)) + Estimate(0, kNegligible);
    out.push_back(x * gate);
    const Estimate grad = out_grad[i] * gate * (1 + x * (1 - gate));
    for (std::int64_t d = 0; d < taps; ++d) {
      in_sums[input(d)].add(grad * filters[weight(d)]);
      filter_sums[weight(d)].add(grad * in[input(d)]);
    }
  }

  const op::CausalConvolve forward{
      .in = in, .positions = test.indices(positions), .filters = filters, .out = test.output(dtype, shape)};
  test.run(forward);
  test.expect("out", forward.out, out);
  if (setup.past > 0) return;
  const Tensor in_grad = test.output(dtype, shape);
  test.run(op::CausalConvolveBackward{.in = in,
                                      .positions = forward.positions,
                                      .filters = filters,
                                      .out_grad = out_grad,
                                      .in_grad = in_grad,
                                      .filters_grad = setup.bare ? Tensor() : filters_grad.tensor});
  test.expect("in_grad", in_grad, totals(in_sums));
  if (!setup.bare) test.expect("filters_grad", filters_grad, totals(filter_sums));
}

}  // namespace

void add_causal_convolution_cases(Table& table) {
  const std::vector<CausalSetup> setups{
      {.lengths = {0}},
      {.lengths = {3}, .channels = 0},
      {.lengths = {2, 0, 1, 30, 40}, .channels = 19},
      {.lengths = {9}, .channels = 300},
      {.lengths = {5, 2}, .width = 1},
      {.lengths = {37, 6}, .width = op::kLargestCausalWidth, .bare = true},
      {.lengths = {1}, .channels = 32, .past = 3},
      {.lengths = {5}, .past = 2},
      {.lengths = {9}, .fill = {.name = "saturated", .reach = 60}},
      {.lengths = {4, 2, 4}, .fill = kNanInside},
  };
  for (const DType dtype : kPlainDTypes) {
    for (const CausalSetup& setup : setups) table.add("causal_convolve", causal_convolve, dtype, setup);
  }
}

}  // namespace fp8train::check
