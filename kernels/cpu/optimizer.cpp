// AdamW, and the way from master weights to working weights.
#include <span>

#include "kernels/common/adamw.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/state.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// Calls body(segment, blocks) for each strip of each segment, in parallel.
template <class Body>
void for_each_segment_strip(const Context& context, const DeviceArray<Segment>& array, const Body& body) {
  const std::span<const Segment> segments(array.data(), array.size());
  if (segments.empty()) return;
  const auto end_of = [](const Segment& segment) { return segment.first_block + segment.blocks; };
  const std::int64_t origin = segments.front().first_block;

  parallel_for(context, end_of(segments.back()) - origin, grain_for(kStateBlockSize), [&](const Chunk& chunk) {
    std::int64_t block = origin + chunk.begin;
    auto segment = std::partition_point(segments.begin(), segments.end(),
                                        [&](const Segment& candidate) { return end_of(candidate) <= block; });
    while (block < origin + chunk.end) {
      const std::int64_t end = std::min({block + kStripBlocks, origin + chunk.end, end_of(*segment)});
      body(*segment, Blocks{.first = block, .count = end - block});
      if (end == end_of(*segment)) ++segment;
      block = end;
    }
  });
}

void raise_weight_amaxes(const State& master, const Segment& segment, Blocks blocks, float* amaxes) {
  if (segment.amax == WeightAmax::None) return;
  amaxes += segment.first_amax;
  for (std::int64_t block = blocks.first; block < blocks.first + blocks.count; ++block) {
    const auto raise = [&](std::int64_t offset, std::int64_t count, std::int64_t index) {
      raise_amax(amaxes[index], master.elements().amax(block * kStateBlockSize + offset, count) * master.scale(block));
    };
    const std::int64_t position = (block - segment.first_block) * kStateBlockSize;
    const std::int64_t real = std::min(kStateBlockSize, segment.elements - position);
    if (segment.amax == WeightAmax::PerTensor) {
      raise(0, real, 0);
    } else {
      for_each_tile_run(segment.first_element + position, real, segment.columns, raise);
    }
  }
}

/// One step of Adam, applied a strip at a time.
class Adam {
 public:
  Adam(const op::AdamShard& op, const AdamStep& step)
      : master_(op.master),
        gradient_(op.gradient),
        first_moment_(op.first_moment),
        second_moment_(op.second_moment),
        step_(op.decay ? step : without_decay(step)),
        amaxes_(data_if_defined<float>(op.amaxes)) {}

  void update(const Segment& segment, Blocks blocks) const {
    Values x;
    master_.read(blocks, x.w.data);
    gradient_.read(blocks, x.g.data);
    first_moment_.read(blocks, x.m.data);
    second_moment_.read(blocks, x.v.data);

    const bool holds_root = second_moment_.dtype() == DType::UE4M4;
    holds_root ? compute<true>(segment, blocks, x) : compute<false>(segment, blocks, x);

    store<format::F16, MasterNoise>(master_, blocks, x.w.data, x.bits.data);
    store<format::E4M3, FirstMomentNoise>(first_moment_, blocks, x.m.data, x.bits.data);
    if (holds_root) {
      store_second_moment<format::UE4M4>(blocks, x.v.data, x.bits.data);
    } else {
      store_second_moment<format::F16>(blocks, x.v.data, x.bits.data);
    }
    raise_weight_amaxes(master_, segment, blocks, amaxes_);
  }

 private:
  struct Values {
    Strip<> w;
    Strip<> g;
    Strip<> m;
    Strip<> v;
    Strip<std::uint32_t> bits;
  };

  /// The random bits are drawn in the time that the square root and the division take anyway.
  template <bool HoldsRoot>
  void compute(const Segment& segment, Blocks blocks, Values& x) const {
    const AdamStep step = step_;
    const RandomKey parameter_key = step.key.with(segment.parameter);
    const std::int64_t in_parameter = segment.first_element / kStateBlockSize + blocks.first - segment.first_block;
    for (std::int64_t block = 0; block < blocks.count; ++block) {
      const RandomKey key = parameter_key.with(in_parameter + block);
      for (std::uint32_t element = 0; element < kStateBlockSize; ++element) {
        const std::int64_t i = block * kStateBlockSize + element;
        const AdamElement next = adam_update(step, x.g[i], {x.w[i], x.m[i], HoldsRoot ? x.v[i] * x.v[i] : x.v[i]});
        x.w[i] = next.weight;
        x.m[i] = next.first_moment;
        x.v[i] = HoldsRoot ? next.second_moment_root : next.second_moment;
        x.bits[i] = key.bits(element);
      }
    }
  }

  /// `Format` is the state's, unless that is F32.
  template <class Format, class Noise>
  static void store(const State& state, Blocks blocks, float* values, const std::uint32_t* bits) {
    if (state.dtype() == DType::F32) return state.write_unscaled(blocks, values);
    state.write_scaled<Format>(blocks, values, [bits](float value, float inverse, std::int64_t i) {
      return Format::encode_scaled(value * inverse, Noise::of(bits[i]));
    });
  }

  template <class Format>
  void store_second_moment(Blocks blocks, float* values, const std::uint32_t* bits) const {
    if (second_moment_.dtype() == DType::F32) return second_moment_.write_unscaled(blocks, values);
    second_moment_.write_scaled<Format>(blocks, values, [bits](float value, float inverse, std::int64_t i) {
      return encode_second_moment<Format>(value, inverse, SecondMomentNoise::of(bits[i]));
    });
  }

  State master_;
  State gradient_;
  State first_moment_;
  State second_moment_;
  AdamStep step_;
  float* amaxes_;
};

/// The scale of a working weight's tile, or its only one.
Scale weight_scale(Scaling scaling, float amax) {
  return scaling == Scaling::Tile ? block_scale(amax, format::E4M3::kMax) : tensor_scale(amax, format::E4M3::kMax);
}

/// `weights` and `codes` start at element `first`, which starts a block.
template <class Format>
void encode_stochastically(const float* weights, std::int64_t first, std::int64_t count, RandomKey key,
                           std::uint16_t* __restrict codes) {
  Strip<std::uint32_t> noise;
  draw_bits(key, {.first = first / kStateBlockSize, .count = ceil_div(count, kStateBlockSize)}, noise.data);
  for (std::int64_t i = 0; i < count; ++i) codes[i] = Format::encode_stochastic(weights[i], noise[i]);
}

}  // namespace

void run(const Context& context, const op::AdamW& op) {
  const auto update = [&](const op::AdamShard& shard) {
    const Adam adam(shard, *op.step.data());
    for_each_segment_strip(context, shard.segments,
                           [&](const Segment& segment, Blocks blocks) { adam.update(segment, blocks); });
  };
  update(op.shard);
  if (op.vectors) update(*op.vectors);
}

void run(const Context& context, const op::MasterAmax& op) {
  const State master(op.master);
  auto* amaxes = data_if_defined<float>(op.amaxes);
  for_each_segment_strip(context, op.segments, [&](const Segment& segment, Blocks blocks) {
    raise_weight_amaxes(master, segment, blocks, amaxes);
  });
}

void run(const Context& context, const op::CastWeight& op) {
  const State master(op.master);
  const Elements out(op.out);
  const Scaling scaling = op.out.scaling();
  const std::int64_t columns = extent_of(op.out).columns;
  const float* amaxes = data_if_defined<float>(op.amaxes);
  if (scaling != Scaling::None) {
    const std::span scales(op.out.scales().data<float>(), op.out.scales().numel());
    for (std::size_t i = 0; i < scales.size(); ++i) scales[i] = weight_scale(scaling, amaxes[i]).scale;
  }
  const float factor = scaling == Scaling::PerTensor ? weight_scale(scaling, *amaxes).inverse : 1.0F;

  const std::int64_t real =
      std::clamp<std::int64_t>(op.first_of_out + op.out.numel() - op.first_element, 0, op.master.numel());
  for_each_strip(context, real, [&](std::int64_t position, std::int64_t count) {
    const std::int64_t first = op.first_element + position;
    const std::int64_t target = first - op.first_of_out;
    Strip<> w;
    master.read({.first = position / kStateBlockSize, .count = ceil_div(count, kStateBlockSize)}, w.data);
    if (out.dtype() == DType::BF16) {
      return encode_stochastically<format::BF16>(w.data, first, count, op.key, out.codes<std::uint16_t>() + target);
    }
    if (out.dtype() == DType::F16) {
      return encode_stochastically<format::F16>(w.data, first, count, op.key, out.codes<std::uint16_t>() + target);
    }
    if (scaling != Scaling::Tile) return out.write(target, count, w.data, factor);

    Strip<std::uint16_t> in_bf16;
    encode_stochastically<format::BF16>(w.data, first, count, op.key, in_bf16.data);
    for (std::int64_t i = 0; i < count; ++i) w.data[i] = format::BF16::decode(in_bf16[i]);
    for_each_tile_run(first, count, columns, [&](std::int64_t offset, std::int64_t run, std::int64_t tile) {
      out.write(first + offset, run, w.data + offset, weight_scale(scaling, amaxes[tile]).inverse);
    });
  });
}

FP8TRAIN_CPU_END
