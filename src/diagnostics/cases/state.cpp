// StoreState, SumStates and CastWeight.
#include "diagnostics/cases/references.hpp"
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

// ---- StoreState

struct Store {
  std::string_view name;
  bool stochastic = false;
  bool accumulate = false;
};

void store_state(Fixture& test, const Store& store, DType dtype, const Sample& sample) {
  const auto draw = [&](const Fill& fill) {
    const Values values = test.draw(sample.shape, fill);
    return dtype == DType::UE4M4 ? magnitudes(values) : values;
  };
  const Array values = test.input(DType::F32, sample.shape, draw(sample.fill));
  const Shape padded{round_up(values.size(), kStateBlockSize)};
  Values before = draw(kNormal);
  before.resize(padded[0]);
  const Array state = store.accumulate ? test.in_out(state_storage(dtype), padded, before)
                                       : Array{test.output(state_storage(dtype), padded), Values(padded[0])};
  const Tensor copy = state.tensor.clone();
  op::StoreState operation{.values = values,
                           .state = state,
                           .accumulate = store.accumulate,
                           .key = store.stochastic ? test.records<RandomKey>({test.key()}) : DeviceArray<RandomKey>(),
                           .parameter = test.key().value,
                           .first_block = 5};
  test.run(operation);

  Estimates expected = state.exact();
  for (std::int64_t i = 0; i < values.size(); ++i) expected[i] = to_fp32(state[i] + values[i]);
  expect_state(test, "state", state, expected, store.stochastic ? Rounding::Stochastic : Rounding::Nearest);

  if (!store.stochastic || values.size() <= kStateBlockSize) return;
  operation.values = without_first_block(values);
  operation.state = without_first_block(copy);
  ++operation.first_block;
  test.run(operation);
  test.expect_same("state from a later block on", operation.state, without_first_block(state));
}

// ---- SumStates

void sum_states(Fixture& test, const Store& store, DType from, DType to, const Sample& sample) {
  const Shape row{sample.shape[1]};
  const Array parts = test.input(state_storage(from), sample.shape, sample.fill);
  const Array state = store.accumulate ? test.in_out(state_storage(to), row)
                                       : Array{test.output(state_storage(to), row), Values(row[0])};
  const Tensor stored = state.tensor.clone();
  const op::SumStates operation{
      .parts = parts,
      .state = state,
      .accumulate = store.accumulate,
      .key = store.stochastic ? test.records<RandomKey>({test.key()}) : DeviceArray<RandomKey>(),
      .parameter = test.key().value,
      .first_block = 5};
  test.run(operation);

  Estimates expected = state.exact();
  for (std::int64_t i = 0; i < parts.size(); ++i) expected[i % row[0]] = to_fp32(expected[i % row[0]].value + parts[i]);
  expect_state(test, "state", state, expected, store.stochastic ? Rounding::Stochastic : Rounding::Nearest);

  test.run(op::StoreState{.values = test.input(DType::F32, row, values_of(expected)),
                          .state = stored,
                          .key = operation.key,
                          .parameter = operation.parameter,
                          .first_block = operation.first_block});
  test.expect_same("state, against StoreState of the sum", state, stored);
}

// ---- CastWeight

/// A segment, as shares of its parameter's blocks.
struct Part {
  std::string_view name;
  double begin;
  double end;
};

void cast_weight(Fixture& test, DType dtype, Storage to, const Part& part, const Sample& sample) {
  const std::int64_t elements = numel_of(sample.shape);
  const std::int64_t blocks = ceil_div(elements, kStateBlockSize);
  const std::int64_t begin = std::lround(part.begin * static_cast<double>(blocks)) * kStateBlockSize;
  const std::int64_t end = std::lround(part.end * static_cast<double>(blocks)) * kStateBlockSize;
  Values values = test.draw(sample.shape, sample.fill);
  values.resize(blocks * kStateBlockSize);
  const Array whole = test.input(state_storage(dtype), {blocks * kStateBlockSize}, values);
  Estimates expected = whole.exact();
  expected.resize(elements);
  const Tensor out = test.output(to, sample.shape);
  const Estimates amaxes = amaxes_of(out, expected);
  op::CastWeight operation{
      .master = whole.tensor.slice(begin, end),
      .first_element = begin,
      .amaxes = to.scaling == Scaling::None ? Array() : test.input(DType::F32, {std::ssize(amaxes)}, values_of(amaxes)),
      .out = out,
      .key = test.key()};
  test.run(operation);

  if (to.scaling == Scaling::Tile) {
    const Tensor in_bf16 = test.output(DType::BF16, sample.shape);
    test.run(op::CastWeight{.master = operation.master, .first_element = begin, .out = in_bf16, .key = operation.key});
    const Values rounded = test.read(in_bf16);
    expected.assign(rounded.begin(), rounded.end());
  }
  for (std::int64_t i = 0; i < elements; ++i) {
    if (i < begin || i >= end) expected[i] = kNan;  // As it was.
  }
  const bool stochastic = to.dtype == DType::BF16 || to.dtype == DType::F16;
  test.expect_scaled("out", out, expected, amaxes, stochastic ? Rounding::Stochastic : Rounding::Nearest);

  if (!stochastic || end - begin <= kStateBlockSize) return;
  operation.master = without_first_block(operation.master);
  operation.first_element += kStateBlockSize;
  const Tensor again = out.clone();
  operation.first_of_out = operation.first_element;
  operation.out = again.reshape({elements}).slice(operation.first_of_out, elements);
  test.run(operation);
  test.expect_same("out, as a piece from a later block on", again, out);
}

void add_store_cases(Table& table) {
  const Store stochastic{.name = "stochastic", .stochastic = true};
  const Store accumulate{.name = "stochastic accumulate", .stochastic = true, .accumulate = true};
  for (const DType dtype : kStateDTypes) {
    for (const Store& store : {Store{"nearest"}, Store{"nearest accumulate", false, true}, stochastic, accumulate}) {
      for (const std::int64_t size : {0, 1, 17, 128, 129})
        table.add("store_state", store_state, store, dtype, Sample{{size}});
      for (const Fill& fill : all_fills()) table.add("store_state", store_state, store, dtype, Sample{{712}, fill});
    }
    table.add("store_state", store_state, stochastic, dtype, Sample{{50257}, kWide});
  }
  table.add("store_state", store_state, accumulate, DType::E4M3, Sample{{numel_of(large_sample().shape)}});
}

void add_sum_cases(Table& table) {
  constexpr std::array kDTypes{DType::F32, DType::BF16, DType::E4M3};
  const Store nearest{"nearest"};
  const Store accumulate{.name = "stochastic accumulate", .stochastic = true, .accumulate = true};
  // Each part is the largest number under its scale. Two of the second kind reach FP32's last binade.
  const Fill largest{.name = "largest", .mean = 448, .reach = 0};
  const Fill near_overflow{.name = "near-overflow", .mean = std::ldexp(448.0, 118), .reach = 0};
  for (const DType from : kDTypes) {
    for (const DType to : kDTypes) {
      for (const Store& store : {nearest, accumulate}) {
        for (const Shape& shape : {Shape{2, 0}, Shape{1, 128}, Shape{4, 256}}) {
          table.add("sum_states", sum_states, store, from, to, Sample{shape});
        }
      }
      for (const Fill& fill : all_fills())
        table.add("sum_states", sum_states, accumulate, from, to, Sample{{3, 384}, fill});
      table.add("sum_states", sum_states, nearest, from, to, Sample{{65, 128}, largest});
      for (const std::int64_t count : {2, 3}) {
        table.add("sum_states", sum_states, nearest, from, to, Sample{{count, 128}, near_overflow});
      }
    }
  }
  table.add("sum_states", sum_states, accumulate, DType::E4M3, DType::E4M3, Sample{{2, 393 * kStateBlockSize}});
}

void add_cast_weight_cases(Table& table) {
  const Part whole{"whole", 0, 1};
  const Storage tiles(DType::E4M3, Scaling::Tile);
  const std::vector<Storage> targets{DType::F32, DType::BF16, DType::F16, {DType::E4M3, Scaling::PerTensor}, tiles};
  for (const DType dtype : kMasterDTypes) {
    for (const Storage& to : targets) {
      for (const Shape& shape : {Shape{0, 17}, Shape{1, 1}, Shape{300, 3}, Shape{2, 256}}) {
        table.add("cast_weight", cast_weight, dtype, to, whole, Sample{shape});
      }
      for (const Fill& fill : {kZeros, kTiny, kWide, kNanInside}) {
        table.add("cast_weight", cast_weight, dtype, to, whole, Sample{{5, 150}, fill});
      }
      for (const Part& part :
           {Part{"middle", 0.3, 0.6}, Part{"end", 0.9, 1}, Part{"nothing", 0, 0}, Part{"nothing-at-end", 1, 1}}) {
        table.add("cast_weight", cast_weight, dtype, to, part, Sample{{135, 150}, kWide});
      }
    }
  }
  table.add("cast_weight", cast_weight, DType::F16, tiles, whole, large_sample());
  table.add("cast_weight", cast_weight, DType::F16, tiles, whole, Sample{{130, 144}, kWide});
}

}  // namespace

void add_state_cases(Table& table) {
  add_store_cases(table);
  add_sum_cases(table);
  add_cast_weight_cases(table);
}

}  // namespace fp8train::check
