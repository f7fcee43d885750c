// Storing parameter state, and its norm.
#include "kernels/cpu/state.hpp"

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// Rounds to nearest if there is no `noise`.
template <class Format>
void store_scaled(const State& state, Blocks blocks, float* values, const std::uint32_t* noise) {
  if (noise == nullptr) {
    state.write_scaled<Format>(
        blocks, values, [](float value, float inverse, std::int64_t) { return Format::encode(value * inverse); });
  } else {
    state.write_scaled<Format>(blocks, values, [noise](float value, float inverse, std::int64_t i) {
      return Format::encode_scaled(value * inverse, noise[i]);
    });
  }
}

void store_blocks(const State& state, Blocks blocks, float* values, const std::uint32_t* noise) {
  if (state.dtype() == DType::F16) return store_scaled<format::F16>(state, blocks, values, noise);
  if (state.dtype() == DType::E4M3) return store_scaled<format::E4M3>(state, blocks, values, noise);
  if (state.dtype() == DType::UE4M4) return store_scaled<format::UE4M4>(state, blocks, values, noise);
  if (noise == nullptr) return state.write_unscaled(blocks, values);

  auto* __restrict codes = state.elements().codes<format::BF16::Code>() + blocks.first_element();
  for (std::int64_t i = 0; i < blocks.elements(); ++i) codes[i] = format::BF16::encode_stochastic(values[i], noise[i]);
}

/// Rounds into the state of a StoreState or SumStates the values that `produce(blocks, values)` gives for each strip.
template <class Operation, class Produce>
void store_strips(const Context& context, const Operation& op, const Produce& produce) {
  const State state(op.state);
  const bool stochastic = op.key.defined() && state.dtype() != DType::F32;
  const RandomKey key = stochastic ? op.key.data()->with(op.parameter) : RandomKey{};
  for_each_strip(context, op.state.numel(), [&](std::int64_t first, std::int64_t count) {
    const Blocks blocks{.first = first / kStateBlockSize, .count = count / kStateBlockSize};
    Strip<> values;
    produce(blocks, values.data);
    Strip<std::uint32_t> noise;
    if (stochastic) draw_bits(key, {.first = op.first_block + blocks.first, .count = blocks.count}, noise.data);
    store_blocks(state, blocks, values.data, stochastic ? noise.data : nullptr);
  });
}

void add_blocks(float* sums, const State& state, Blocks blocks) {
  Strip<> values;
  state.read(blocks, values.data);
  add_to(sums, values.data, blocks.elements());
}

/// In FP64, where the square of any FP32 number is exact and far from overflow.
double sum_squares(const State& state, std::int64_t begin, std::int64_t end) {
  double sum = 0;
  Strip<> values;
  for (std::int64_t first = begin; first < end; first += kStripBlocks) {
    const Blocks blocks{.first = first, .count = std::min(kStripBlocks, end - first)};
    state.read(blocks, values.data);
    sum += sum_over(blocks.elements(), [&](std::int64_t i) { return static_cast<double>(values[i]) * values[i]; });
  }
  return sum;
}

}  // namespace

void draw_bits(RandomKey parameter_key, Blocks blocks, std::uint32_t* bits) {
  for (std::int64_t block = 0; block < blocks.count; ++block, bits += kStateBlockSize) {
    const RandomKey key = parameter_key.with(blocks.first + block);
    for (std::uint32_t i = 0; i < kStateBlockSize; ++i) bits[i] = key.bits(i);
  }
}

float replace_infinities(float* block) {
  float amax = 0;
  for (std::int64_t i = 0; i < kStateBlockSize; ++i) {
    if (is_finite(block[i])) {
      amax = fold_amax(amax, block[i]);
    } else {
      block[i] = from_bits(kNanBits);
    }
  }
  return amax;
}

void State::read(Blocks blocks, float* to) const {
  if (scales_ == nullptr) return elements_.read(blocks.first_element(), blocks.elements(), to);
  elements_.read_blocks(blocks.first, blocks.count, to, scales_ + blocks.first);
}

void run(const Context& context, const op::StoreState& op) {
  const Elements values(op.values);
  const std::int64_t size = op.values.numel();
  const State state(op.state);
  store_strips(context, op, [&](Blocks blocks, float* sums) {
    const std::int64_t real = std::clamp<std::int64_t>(size - blocks.first_element(), 0, blocks.elements());
    if (real > 0) values.read(blocks.first_element(), real, sums);
    std::fill(sums + real, sums + blocks.elements(), 0.0F);
    if (op.accumulate) add_blocks(sums, state, blocks);
  });
}

void run(const Context& context, const op::SumStates& op) {
  const State parts(op.parts);
  const State state(op.state);
  const std::int64_t rows = extent_of(op.parts).rows;
  const std::int64_t row_blocks = op.state.numel() / kStateBlockSize;
  store_strips(context, op, [&](Blocks blocks, float* sums) {
    (op.accumulate ? state : parts).read(blocks, sums);
    for (std::int64_t row = op.accumulate ? 0 : 1; row < rows; ++row) {
      add_blocks(sums, parts, {.first = row * row_blocks + blocks.first, .count = blocks.count});
    }
  });
}

void run(const Context& context, const op::SumSquares& op) {
  constexpr std::int64_t kGrain = grain_for(kStateBlockSize);
  const State state(op.state);
  for (std::int64_t index = 0; index < op.segments.size(); ++index) {
    const Segment& segment = op.segments.data()[index];
    const std::int64_t chunks = ceil_div(segment.blocks, kGrain);
    const Scratch<double> partial(context, chunks);
    parallel_for(context, segment.blocks, kGrain, [&](const Chunk& chunk) {
      partial[chunk.index] = sum_squares(state, segment.first_block + chunk.begin, segment.first_block + chunk.end);
    });
    op.sums.data()[index] = sum_over(chunks, [&](std::int64_t chunk) { return partial[chunk]; });
  }
}

FP8TRAIN_CPU_END
