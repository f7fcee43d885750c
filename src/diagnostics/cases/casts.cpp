// Convert, Amax, Transpose and the FP8 casts. Their results are exact, so nothing here has a tolerance.
#include <algorithm>

#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

constexpr std::array kFloatingDTypes{DType::F32, DType::BF16, DType::F16, DType::E4M3, DType::E5M2, DType::UE4M4};

void expect_converted(Fixture& test, const Array& in, DType to) {
  const Tensor out = test.output(to, in.tensor.shape());
  test.run(op::Convert{.in = in, .out = out});
  Estimates expected;
  for (const double value : in.values) expected.emplace_back(to_fp32(to == DType::UE4M4 ? std::abs(value) : value));
  test.expect("out", out, expected);
}

void convert(Fixture& test, Storage from, DType to, const Sample& sample) {
  Values values = test.draw(sample.shape, sample.fill);
  if (from.dtype == DType::UE4M4) values = magnitudes(values);
  expect_converted(test, test.input(from, sample.shape, values), to);
}

void convert_every_code(Fixture& test, DType from, DType to) {
  Values values(size_of(from) == 1 ? 0x100 : 0x10000);
  for (std::uint32_t code = 0; code < values.size(); ++code) values[code] = format_of(from).decode(code);
  expect_converted(test, test.input(from, {std::ssize(values)}, values), to);
}

void amax(Fixture& test, DType dtype, const Sample& sample) {
  const Array in = test.input(dtype, sample.shape, sample.fill);
  const Tensor amax = test.amax_output();
  test.run(op::Amax{.in = in, .amax = amax});
  test.expect("amax", amax, {amax_of(in.values)});
}

struct Cast {
  std::string_view name;
  bool out = true;
  bool transposed = true;
  double amax_share = 1;     ///< The amax that a per-tensor scale is made for, over the true one.
  std::int64_t padding = 0;  ///< Zeros at the end of each row of the transposed copy.
};

constexpr Cast kBoth{.name = "both"};
constexpr Cast kOutOnly{.name = "out", .transposed = false};
constexpr Cast kTransposedOnly{.name = "transposed", .out = false};
constexpr Cast kStaleAmax{.name = "stale-amax", .amax_share = 0.3};
constexpr Cast kAfterAJump{.name = "after-a-jump", .amax_share = 1e-3};
constexpr Cast kPadded{.name = "padded", .padding = 14};
constexpr Cast kPaddedByABlock{.name = "padded-by-a-block", .out = false, .padding = 142};

/// Checks one of the two copies, and returns what casting it adds to the statistics.
CastStats expect_cast(Fixture& test, std::string_view name, const Tensor& out, const Values& in, const Array& amax) {
  const Estimates exact(in.begin(), in.end());
  const bool per_tensor = out.scaling() == Scaling::PerTensor;
  const Values stored = test.expect_scaled(name, out, exact, per_tensor ? amax.exact() : amaxes_of(out, exact));
  CastStats stats{.amax = static_cast<float>(amax_of(in)), .elements = out.numel()};
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (per_tensor && std::abs(in[i]) > amax[0]) ++stats.saturated;
    if (in[i] != 0 && stored[i] == 0) ++stats.underflowed;
  }
  return stats;
}

void expect_stats(Fixture& test, const CastStats& got, const CastStats& before, const CastStats& added) {
  const auto expect_count = [&](std::string_view name, std::int64_t CastStats::*count) {
    test.expect(name, static_cast<double>(got.*count), static_cast<double>(before.*count + added.*count));
  };
  test.expect("stats.amax", got.amax, raise_amax(before.amax, added.amax));
  expect_count("stats.elements", &CastStats::elements);
  expect_count("stats.underflowed", &CastStats::underflowed);
  // No scale can be made for an amax that is not finite.
  if (std::isfinite(added.amax)) expect_count("stats.saturated", &CastStats::saturated);
}

/// `run` is given a Quantize without its input, and must cast `values`, of the sample's shape.
template <class Run>
void check_cast(Fixture& test, const Values& values, Storage to, const Cast& cast, const Sample& sample,
                const Run& run) {
  const std::int64_t columns = sample.shape.back();
  const std::int64_t rows = numel_of({sample.shape.begin(), sample.shape.end() - 1});
  const Array amax = to.scaling == Scaling::PerTensor ? test.scalar(amax_of(values) * cast.amax_share) : Array();
  const CastStats before{.amax = 1, .elements = std::int64_t{1} << 40, .saturated = 5, .underflowed = 7};
  const std::int64_t padded_rows = rows + cast.padding;
  const op::Quantize operation{.amax = amax,
                               .out = cast.out ? test.output(to, sample.shape) : Tensor(),
                               .transposed = cast.transposed ? test.output(to, {columns, padded_rows}) : Tensor(),
                               .stats = sample.bare ? DeviceArray<CastStats>() : test.records<CastStats>({before})};
  run(operation);

  CastStats added{};
  if (cast.transposed) {
    Values padded = values;
    padded.resize(padded_rows * columns);
    added = expect_cast(test, "transposed", operation.transposed, transpose(padded, padded_rows, columns), amax);
    added.elements = rows * columns;
  }
  if (cast.out) added = expect_cast(test, "out", operation.out, values, amax);
  if (!sample.bare) expect_stats(test, operation.stats.read().front(), before, added);
}

void quantize(Fixture& test, DType from, Storage to, const Cast& cast, const Sample& sample) {
  const Array in = test.input(from, sample.shape, sample.fill);
  check_cast(test, in.values, to, cast, sample, [&](op::Quantize operation) {
    operation.in = in;
    test.run(operation);
  });
}

struct Direction {
  std::string_view name;
  bool backward;
};

/// The values to cast come from Swiglu or SwigluBackward, which have cases of their own. The sample is of the gates.
void quantize_swiglu(Fixture& test, const Direction& direction, DType from, Storage to, const Cast& cast,
                     Sample sample) {
  Shape both_halves = sample.shape;
  both_halves.back() *= 2;
  const Array in = test.input(from, both_halves, sample.fill);
  const Array out_grad = direction.backward ? test.input(from, sample.shape) : Array();
  if (direction.backward) sample.shape = both_halves;
  const Tensor unfused = test.output(from, sample.shape);
  if (direction.backward) {
    test.run(op::SwigluBackward{.in = in, .out_grad = out_grad, .in_grad = unfused});
  } else {
    test.run(op::Swiglu{.in = in, .out = unfused});
  }
  check_cast(test, test.read(unfused), to, cast, sample, [&](op::Quantize operation) {
    operation.in = in;
    test.run(op::QuantizeSwiglu{.cast = operation, .out_grad = out_grad});
  });
}

/// The values to cast come from AddNorm, which has cases of its own.
void quantize_norm(Fixture& test, DType from, Storage to, const Cast& cast, const Sample& sample) {
  const Shape& shape = sample.shape;
  const op::AddNorm inputs{.in = test.input(from, shape, sample.fill),
                           .stream = sample.bare ? Array() : test.input(from, shape),
                           .weight = test.input(DType::F32, {shape[1]}),
                           .epsilon = 1e-5F,
                           .centred = false};
  const auto with_outputs = [&](op::AddNorm norm) {
    norm.sum = sample.bare ? Tensor() : test.output(from, shape);
    norm.out = test.output(from, shape);
    norm.moments = test.output(DType::F32, {shape[0], 2});
    norm.amax = sample.bare ? Tensor() : test.output(DType::F32, {1});
    return norm;
  };
  const op::AddNorm unfused = with_outputs(inputs);
  const op::AddNorm norm = with_outputs(inputs);
  test.run(unfused);
  check_cast(test, test.read(unfused.out), to, cast, sample, [&](op::Quantize operation) {
    operation.in = norm.out;
    test.run(op::QuantizeNorm{.norm = norm, .cast = operation});
  });
  for (const auto output : {&op::AddNorm::sum, &op::AddNorm::moments, &op::AddNorm::amax}) {
    if (!(norm.*output).defined()) continue;
    const Values expected = test.read(unfused.*output);
    test.expect("the norm's sum, moments or amax", norm.*output, {expected.begin(), expected.end()});
  }
}

void transpose_fp8(Fixture& test, Storage storage, const Sample& sample) {
  const Array in = test.input(storage, sample.shape, sample.fill);
  const Tensor out = test.output(storage, {sample.shape[1], sample.shape[0]});
  test.run(op::Transpose{.in = in, .out = out});
  const auto expect_transposed = [&](std::string_view name, const Tensor& to, const Tensor& from) {
    const Values expected = transpose(test.read(from), rows_of(from), columns_of(from));
    test.expect(name, to, {expected.begin(), expected.end()});
  };
  expect_transposed("out", out, in);
  expect_transposed("out scales", out.scales(), in.tensor.scales());
}

void add_convert_cases(Table& table) {
  for (const DType to : kFloatingDTypes) {
    for (const DType from : kFloatingDTypes) {
      if (from != DType::F32) table.add("convert every code", convert_every_code, from, to);
      for (const Scaling scaling : {Scaling::None, Scaling::PerTensor, Scaling::Block}) {
        table.add("convert", convert, Storage(from, scaling), to, Sample{{3, 150}, kWide});
      }
    }
    for (const Sample& sample : samples(to)) table.add("convert", convert, Storage(DType::F32), to, sample);
    table.add("convert", convert, Storage(DType::F32), to, Sample{{3, 150}, kHuge});
    table.add("convert", convert, Storage(DType::E4M3, Scaling::MxBlock), to, Sample{{3, 150}, kWide});
    table.add("convert", convert, Storage(DType::E4M3, Scaling::Tile), to, Sample{{130, 150}});
  }
  for (const Scaling scaling : {Scaling::Block, Scaling::Tile, Scaling::MxBlock}) {
    table.add("convert", convert, Storage(DType::E4M3, scaling), DType::F32, large_sample());
  }
}

void add_quantize_cases(Table& table, DType from, Storage to) {
  const Sample crosses_blocks_both_ways{{130, 133}, kWide};
  for (const Sample& sample : to.dtype == DType::E4M3 ? samples(from) : samples()) {
    table.add("quantize", quantize, from, to, kBoth, sample);
  }
  table.add("quantize", quantize, from, to, kBoth, Sample{{3, 150}, kHuge});
  for (const Cast& cast : {kOutOnly, kTransposedOnly, kPadded, kPaddedByABlock}) {
    table.add("quantize", quantize, from, to, cast, crosses_blocks_both_ways);
  }
  const Sample aligned_both_ways{{144, 136}, kWide};
  table.add("quantize", quantize, from, to, kBoth, aligned_both_ways);
  if (to.scaling != Scaling::PerTensor) return;
  for (const Cast& cast : {kStaleAmax, kAfterAJump}) table.add("quantize", quantize, from, to, cast, Sample{{10, 150}});
}

void add_quantize_swiglu_cases(Table& table, const Direction& direction) {
  const auto add = [&](DType from, Storage to, const Cast& cast, const Sample& sample) {
    table.add("quantize_swiglu", quantize_swiglu, direction, from, to, cast, sample);
  };
  for (const Storage to : {Storage(DType::E5M2, Scaling::PerTensor), Storage(DType::E4M3, Scaling::Block),
                           Storage(DType::E4M3, Scaling::MxBlock)}) {
    for (const DType from : kPlainDTypes) add(from, to, kBoth, {{4, 256}});
    for (const Shape& shape : {Shape{0, 128}, Shape{3, 0}, Shape{10, 17}}) add(DType::BF16, to, kBoth, {shape});
    add(DType::BF16, to, kPadded, {{130, 128}, kWide});
    add(DType::BF16, to, kOutOnly, {.shape = {5, 150}, .bare = true});
    add(DType::BF16, to, kPadded, {{2, 128}, kNanInside});
  }
  add(DType::BF16, {DType::E4M3, Scaling::PerTensor}, kStaleAmax, {{10, 128}});
}

void add_quantize_norm_cases(Table& table, Storage to) {
  const auto add = [&](DType from, const Cast& cast, const Sample& sample) {
    table.add("quantize_norm", quantize_norm, from, to, cast, sample);
  };
  for (const DType from : kPlainDTypes) add(from, kBoth, {{8, 256}});
  for (const Shape& shape : {Shape{0, 128}, Shape{10, 17}}) add(DType::BF16, kBoth, {shape});
  add(DType::BF16, kPadded, {{130, 136}});
  add(DType::BF16, kOutOnly, {.shape = {5, 152}, .bare = true});
  add(DType::BF16, kPadded, {{2, 136}, kNanInside});
}

}  // namespace

void add_cast_cases(Table& table) {
  for (const Scaling scaling : {Scaling::PerTensor, Scaling::Block, Scaling::MxBlock})
    add_quantize_norm_cases(table, {DType::E4M3, scaling});
  add_convert_cases(table);
  add_quantize_swiglu_cases(table, {.name = "forward", .backward = false});
  add_quantize_swiglu_cases(table, {.name = "backward", .backward = true});
  for (const Scaling scaling : {Scaling::PerTensor, Scaling::Tile}) {
    for (const Shape& shape : {Shape{0, 17}, Shape{10, 17}, Shape{4, 256}, Shape{144, 272}, Shape{261, 133}}) {
      table.add("transpose", transpose_fp8, Storage(DType::E4M3, scaling), Sample{shape});
    }
  }
  for (const DType from : kPlainDTypes) {
    for (const Sample& sample : samples(from)) {
      if (!sample.bare) table.add("amax", amax, from, sample);
    }
    for (const DType to : {DType::E4M3, DType::E5M2}) {
      add_quantize_cases(table, from, {to, Scaling::PerTensor});
      add_quantize_cases(table, from, {to, Scaling::Block});
    }
    add_quantize_cases(table, from, {DType::E4M3, Scaling::MxBlock});
    table.add("quantize", quantize, from, Storage(DType::E5M2, Scaling::MxBlock), kBoth, Sample{{144, 136}, kWide});
  }
  for (const Fill& fill : kNonFiniteFills) table.add("amax", amax, DType::F32, Sample{large_sample().shape, fill});
}

}  // namespace fp8train::check
