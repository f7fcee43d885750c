// SumSquares, MasterAmax and AdamW: the operations on a shard of several parameters.
#include <algorithm>

#include "diagnostics/cases/references.hpp"
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

/// The elements [first_block × 128, end) of a parameter [rows, columns].
struct Piece {
  std::int64_t rows;
  std::int64_t columns;
  WeightAmax amax = WeightAmax::None;
  std::int64_t first_block = 0;
  std::int64_t end = rows * columns;
};

Scaling scaling_of(WeightAmax amax) { return amax == WeightAmax::PerTile ? Scaling::Tile : Scaling::PerTensor; }

struct Shard {
  Shard(std::string_view shard_name, const std::vector<Piece>& pieces) : name(shard_name) {
    for (const Piece& piece : pieces) {
      const std::int64_t elements = piece.end - piece.first_block * kStateBlockSize;
      segments.push_back({.first_block = size / kStateBlockSize,
                          .blocks = ceil_div(elements, kStateBlockSize),
                          .first_element = piece.first_block * kStateBlockSize,
                          .elements = elements,
                          .columns = piece.columns,
                          .parameter = segments.size() + 1,
                          .amax = piece.amax,
                          .first_amax = amax_count});
      size += round_up(elements, kStateBlockSize);
      if (piece.amax == WeightAmax::None) continue;
      amax_count += scale_index(scaling_of(piece.amax), piece.columns, piece.rows * piece.columns - 1) + 1;
    }
  }

  /// Random values, with zeros for padding.
  Values draw(Fixture& test, const Fill& fill) const {
    Values values(size);
    for (const Segment& segment : segments) {
      std::ranges::copy(test.draw({segment.elements}, fill), &values[segment.first_block * kStateBlockSize]);
    }
    return values;
  }

  /// Amaxes to be raised, of which every third is too large for that; absent if no segment asks for any.
  Array amaxes(Fixture& test) const {
    Values values(amax_count);
    for (std::int64_t i = 2; i < amax_count; i += 3) values[i] = 1e4;
    return amax_count == 0 ? Array() : test.in_out(DType::F32, {amax_count}, values);
  }

  void expect_raised(Fixture& test, const Array& amaxes, const Values& master) const {
    Estimates expected = amaxes.exact();
    for (const Segment& segment : segments) {
      for (std::int64_t i = 0; i < segment.elements && segment.amax != WeightAmax::None; ++i) {
        const std::int64_t index = scale_index(scaling_of(segment.amax), segment.columns, segment.first_element + i);
        double& amax = expected[segment.first_amax + index].value;
        amax = raise_amax(amax, master[segment.first_block * kStateBlockSize + i]);
      }
    }
    if (amax_count > 0) test.expect("amaxes", amaxes, expected);
  }

  /// The segments of the same shard without its first block, which must not be a whole segment.
  std::vector<Segment> later_segments() const {
    std::vector<Segment> later = segments;
    for (Segment& segment : later) segment.first_block = std::max<std::int64_t>(segment.first_block - 1, 0);
    later.front().blocks -= 1;
    later.front().first_element += kStateBlockSize;
    later.front().elements -= kStateBlockSize;
    return later;
  }

  std::string_view name;
  std::vector<Segment> segments;
  std::int64_t size = 0;
  std::int64_t amax_count = 0;
};

void sum_squares(Fixture& test, DType dtype, const Shard& shard, const Fill& fill) {
  const Values values = shard.draw(test, fill);
  const Array state =
      test.input(state_storage(dtype), {shard.size}, dtype == DType::UE4M4 ? magnitudes(values) : values);
  const DeviceArray<double> sums = test.records(Values(shard.segments.size(), kNan));
  test.run(op::SumSquares{.state = state, .segments = test.records(shard.segments), .sums = sums});

  const Values got = sums.read();
  for (std::int64_t s = 0; s < std::ssize(got); ++s) {
    const double* first = &state.values[shard.segments[s].first_block * kStateBlockSize];
    test.expect("sums", got[s], dot(first, first, shard.segments[s].elements), s);
  }
}

void master_amax(Fixture& test, DType dtype, const Shard& shard, const Fill& fill) {
  const Array master = test.input(state_storage(dtype), {shard.size}, shard.draw(test, fill));
  const Array amaxes = shard.amaxes(test);
  test.run(op::MasterAmax{.master = master, .segments = test.records(shard.segments), .amaxes = amaxes});
  shard.expect_raised(test, amaxes, master.values);
}

constexpr double kMomentFloor = 0x1p-100;

struct Level {
  std::string_view name;
  DType master;
  DType first_moment;
  DType second_moment;
};

constexpr std::array kLevels{
    Level{"O0", DType::F32, DType::F32, DType::F32}, Level{"O1", DType::F16, DType::F32, DType::F32},
    Level{"O2", DType::F16, DType::E4M3, DType::F16}, Level{"O4", DType::F16, DType::E4M3, DType::UE4M4}};

struct Update {
  std::string_view name;
  Fill gradient = kNormal;
  Fill moments = kNormal;
  bool decay = true;
};

AdamStep adam_step(RandomKey key) {
  return {.gradient_factor = 0.7F,
          .beta1 = 0.9F,
          .one_minus_beta1 = 0.1F,
          .beta2 = 0.95F,
          .one_minus_beta2 = 0.05F,
          .epsilon = 1e-3F,
          .step_size = 0.02F,
          .root_correction = 1.6F,
          .weight_factor = 0.99F,
          .gradient_decay = 0.1F,
          .key = key};
}

void adamw(Fixture& test, const Level& level, DType gradient_dtype, const Update& update, const Shard& shard) {
  const bool holds_root = level.second_moment == DType::UE4M4;
  Values second_values = magnitudes(shard.draw(test, update.moments));
  for (double& root : second_values) root *= holds_root ? 1 : root;
  const Shape shape{shard.size};
  const Array master = test.in_out(state_storage(level.master), shape, shard.draw(test, kNormal));
  const Array gradient = test.input(state_storage(gradient_dtype), shape, shard.draw(test, update.gradient));
  const Array first = test.in_out(state_storage(level.first_moment), shape, shard.draw(test, update.moments));
  const Array second = test.in_out(state_storage(level.second_moment), shape, second_values);
  const Array amaxes = shard.amaxes(test);
  const std::array copies{master.tensor.clone(), first.tensor.clone(), second.tensor.clone()};
  const AdamStep step = adam_step(test.key());
  op::AdamW operation{.shard = {.master = master,
                                .gradient = gradient,
                                .first_moment = first,
                                .second_moment = second,
                                .segments = test.records(shard.segments),
                                .decay = update.decay,
                                .amaxes = amaxes},
                      .step = test.records<AdamStep>({step})};
  test.run(operation);

  Estimates weights;
  Estimates firsts;
  Estimates seconds;
  for (std::int64_t i = 0; i < shard.size; ++i) {
    const Estimate w = master[i];
    const Estimate g = Estimate(gradient[i]) * step.gradient_factor + w * (update.decay ? step.gradient_decay : 0);
    Estimate m = Estimate(first[i]) * step.beta1 + g * step.one_minus_beta1;
    Estimate v = Estimate(second[i]) * (holds_root ? second[i] : 1) * step.beta2 + g * g * step.one_minus_beta2;
    if (std::abs(m.value) < kMomentFloor) m = 0;
    if (v.value > 0 && v.value < kMomentFloor) v = kMomentFloor;
    weights.push_back(w * (update.decay ? step.weight_factor : 1) -
                      step.step_size * m / (sqrt(v) * step.root_correction + step.epsilon));
    firsts.push_back(m);
    seconds.push_back(holds_root ? sqrt(v) : v);
  }
  shard.expect_raised(test, amaxes, expect_state(test, "master", master, weights, Rounding::Stochastic));
  expect_state(test, "first_moment", first, firsts, Rounding::Stochastic);
  expect_state(test, "second_moment", second, seconds, Rounding::StochasticNonZero);

  if (shard.segments.empty()) return;
  operation.shard.master = without_first_block(copies[0]);
  operation.shard.gradient = without_first_block(gradient);
  operation.shard.first_moment = without_first_block(copies[1]);
  operation.shard.second_moment = without_first_block(copies[2]);
  operation.shard.segments = test.records(shard.later_segments());
  test.run(operation);
  test.expect_same("master in another shard", operation.shard.master, without_first_block(master));
  test.expect_same("first_moment in another shard", operation.shard.first_moment, without_first_block(first));
  test.expect_same("second_moment in another shard", operation.shard.second_moment, without_first_block(second));
}

/// A unit's two shards in one operation get the bits that adamw() checks for each alone.
void adamw_unit(Fixture& test, const Level& level, const Shard& matrices, const Shard& vectors) {
  const auto draw = [&](const Shard& shard, const Level& dtypes, bool decay) {
    const auto state = [&](DType dtype) {
      return test.in_out(state_storage(dtype), {shard.size}, magnitudes(shard.draw(test, kNormal))).tensor;
    };
    return op::AdamShard{.master = state(dtypes.master),
                         .gradient = state(DType::F32),
                         .first_moment = state(dtypes.first_moment),
                         .second_moment = state(dtypes.second_moment),
                         .segments = test.records(shard.segments),
                         .decay = decay,
                         .amaxes = shard.amaxes(test)};
  };
  const DeviceArray<AdamStep> step = test.records<AdamStep>({adam_step(test.key())});
  const std::array together{draw(matrices, level, true), draw(vectors, kLevels[0], false)};
  std::array alone = together;
  constexpr std::array kWritten{&op::AdamShard::master, &op::AdamShard::first_moment, &op::AdamShard::second_moment};
  for (op::AdamShard& shard : alone) {
    for (const auto tensor : kWritten) shard.*tensor = (shard.*tensor).clone();
    test.run(op::AdamW{.shard = shard, .step = step});
  }
  test.run(op::AdamW{.shard = together[0], .vectors = together[1], .step = step});
  for (const int i : {0, 1}) {
    for (const auto tensor : kWritten) {
      test.expect_same(i == 0 ? "the matrices' state" : "the vectors' state", together[i].*tensor, alone[i].*tensor);
    }
  }
}

}  // namespace

void add_shard_cases(Table& table) {
  using enum WeightAmax;
  const Shard empty("empty", {});
  const Shard vectors("vectors", {{1, 712}, {1, 1}, {1, 128}, {1, 17}});
  // It starts and ends inside a parameter, and its blocks straddle rows and tiles.
  const Shard mixed("mixed", {{.rows = 135, .columns = 200, .amax = PerTile, .first_block = 195},
                              {1, 17},
                              {1, 1, PerTensor},
                              {300, 3, PerTile},
                              {3, 256, PerTile},
                              {.rows = 10, .columns = 129, .amax = PerTensor, .end = 3 * kStateBlockSize}});
  // Its rows are whole vectors but not whole blocks, so some of a block's vectors share a tile and some do not.
  const Shard even("even", {{.rows = 130, .columns = 192, .amax = PerTile, .first_block = 186},
                            {.rows = 131, .columns = 144, .amax = PerTile, .first_block = 140}});
  const Shard large("large", {{131, 390, PerTile}, {1, 712}, {1, 50257, PerTensor}});

  for (const DType dtype : kStateDTypes) {
    for (const Fill& fill : all_fills()) table.add("sum_squares", sum_squares, dtype, mixed, fill);
    table.add("sum_squares", sum_squares, dtype, empty, kNormal);
  }
  table.add("sum_squares", sum_squares, DType::E4M3, large, kNormal);
  for (const DType dtype : kMasterDTypes) {
    for (const Fill& fill : all_fills()) table.add("master_amax", master_amax, dtype, mixed, fill);
    for (const Shard& shard : {empty, vectors, even, large})
      table.add("master_amax", master_amax, dtype, shard, kNormal);
  }

  const Update ordinary{.name = "ordinary"};
  const std::vector<Update> updates{{.name = "without-decay", .decay = false},
                                    {.name = "first-step", .moments = kZeros},
                                    {.name = "idle", .gradient = kZeros, .moments = kZeros, .decay = false},
                                    {.name = "tiny", .gradient = kTiny, .moments = kTiny, .decay = false},
                                    {.name = "wide", .gradient = kWide, .moments = kZeros, .decay = false}};
  for (const Level& level : kLevels) {
    for (const DType gradient : {DType::F32, DType::BF16, DType::E4M3}) {
      table.add("adamw", adamw, level, gradient, ordinary, mixed);
    }
    for (const Update& update : updates) table.add("adamw", adamw, level, DType::F32, update, mixed);
    for (const Shard& shard : {empty, vectors, even}) table.add("adamw", adamw, level, DType::E4M3, ordinary, shard);
    for (const Shard& shard : {empty, even}) table.add("adamw unit", adamw_unit, level, shard, vectors);
  }
  table.add("adamw", adamw, kLevels[2], DType::E4M3, ordinary, large);
}

}  // namespace fp8train::check
