// AdamW, and the way from master weights to working weights.
#include <algorithm>
#include <optional>

#include "kernels/common/adamw.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/state.cuh"

namespace fp8train::cuda {
namespace {

using MasterFormats = Formats<format::F16, format::F32>;
using GradientFormats = Formats<format::E4M3, format::BF16, format::F32>;
using WeightFormats = Formats<format::E4M3, format::BF16, format::F16, format::F32>;

/// Follows a matrix's elements in their order, and tells the tile of each.
class TileWalk {
 public:
  __device__ TileWalk(std::int64_t element, std::int64_t columns)
      : columns_(columns), row_(element / columns), column_(element - row_ * columns) {}

  __device__ std::int64_t tile() const {
    return row_ / kFp8BlockSize * ceil_div(columns_, kFp8BlockSize) + column_ / kFp8BlockSize;
  }

  __device__ void advance() {
    if (++column_ < columns_) return;
    column_ = 0;
    ++row_;
  }

 private:
  std::int64_t columns_;
  std::int64_t row_;
  std::int64_t column_;
};

/// values[index], without the local memory that indexing registers would take.
template <int N>
__device__ __forceinline__ float pick(const Floats<N>& values, int index) {
  float value = values[0];
#pragma unroll
  for (int i = 1; i < N; ++i) value = i == index ? values[i] : value;
  return value;
}

template <int N>
__device__ __forceinline__ void raise_tile_amaxes(const Segment& segment, std::int64_t position,
                                                  const Floats<N>& weights, Magnitude* amaxes) {
  const int count = count_within<N>(segment.elements - position);
  TileWalk walk(segment.first_element + position, segment.columns);
  if (segment.columns % N != 0) {
#pragma unroll 1
    for (int i = 0; i < count; ++i, walk.advance()) atomicMax(amaxes + walk.tile(), magnitude(pick(weights, i)));
    return;
  }
  // As many lanes as are sure to be in one tile share an atomic: a whole block, if the rows are whole blocks.
  Magnitude amax = weights.amax();
  int lanes = 1;
  for (; lanes < Slot<N>::kLanes && (segment.columns & (std::int64_t{lanes} * N)) == 0; lanes *= 2) {
    amax = larger(amax, __shfl_xor_sync(kFullWarp, amax, lanes));
  }
  if (count > 0 && (threadIdx.x & (lanes - 1)) == 0) atomicMax(amaxes + walk.tile(), amax);
}

/// The whole block of threads must call it.
template <int N>
__device__ __forceinline__ void raise_amaxes(const Segment& segment, const Slot<N>& slot, Floats<N> weights,
                                             Magnitude* amaxes) {
  if (segment.amax == WeightAmax::None) return;
  const std::int64_t position = slot.first - segment.first_block * kStateBlockSize;
  weights.fill_tail(count_within<N>(segment.elements - position), 0);
  if (segment.amax == WeightAmax::PerTensor) {
    emit_block_amax(amaxes + segment.first_amax, weights.amax());
  } else {
    raise_tile_amaxes(segment, position, weights, amaxes + segment.first_amax);
  }
}

// ---- AdamW

/// A shard in the formats of one level. A thread takes 16 bytes of the narrowest tensor that it writes.
template <class Master, class First, class Second>
struct Level {
  static constexpr int kWidth = std::max(kPackSize<Master>, kPackSize<First>);
  static constexpr bool kHoldsRoot = kDTypeOf<Second> == DType::UE4M4;

  explicit Level(const op::AdamShard& op)
      : chunks(op.segments, op.master),
        master(op.master),
        first_moment(op.first_moment),
        second_moment(op.second_moment),
        gradient(op.gradient),
        decay(op.decay),
        amaxes(data_if_defined<Magnitude>(op.amaxes)) {}

  Chunks<kThreads * kWidth> chunks;
  State<Master, kWidth> master;
  State<First, kWidth> first_moment;
  State<Second, kWidth> second_moment;
  StateReader<GradientFormats> gradient;
  bool decay;
  Magnitude* amaxes;
};

using Fp32Level = Level<format::F32, format::F32, format::F32>;

template <class Master, class First, class Second>
__device__ __forceinline__ void update_chunk(const Level<Master, First, Second>& level, std::int64_t index,
                                             const AdamStep* numbers) {
  constexpr int kWidth = Level<Master, First, Second>::kWidth;
  constexpr bool kHoldsRoot = Level<Master, First, Second>::kHoldsRoot;
  const Chunk chunk = level.chunks[index];
  if (chunk.empty()) return;
  const Slot<kWidth> slot = chunk.slot<kWidth>();
  const AdamStep step = level.decay ? *numbers : without_decay(*numbers);
  const auto master = level.master.read(slot);
  const auto first_moment = level.first_moment.read(slot);
  const auto second_moment = level.second_moment.read(slot);
  const Floats<kWidth> g = level.gradient.read(slot);

  Floats<kWidth> w = master.values();
  Floats<kWidth> m = first_moment.values();
  Floats<kWidth> v = second_moment.values();
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    const AdamElement next = adam_update(step, g[i], {w[i], m[i], kHoldsRoot ? v[i] * v[i] : v[i]});
    w[i] = next.weight;
    m[i] = next.first_moment;
    v[i] = kHoldsRoot ? next.second_moment_root : next.second_moment;
  }

  const Segment& segment = *chunk.segment;
  const RandomKey key = step.key.with(segment.parameter)
                            .with(segment.first_element / kStateBlockSize + slot.block() - segment.first_block);
  std::uint32_t bits[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) bits[i] = key.bits(slot.offset() + i);

  level.first_moment.write(slot, m, [&](float value, float inverse, int i) {
    return First::encode_stochastic(value * inverse, FirstMomentNoise::of(bits[i]));
  });
  level.second_moment.write(slot, v, [&](float value, [[maybe_unused]] float inverse, [[maybe_unused]] int i) {
    if constexpr (kDTypeOf<Second> == DType::F32) {
      return value;
    } else {
      return encode_second_moment<Second>(value, inverse, SecondMomentNoise::of(bits[i]));
    }
  });
  const auto rounded = level.master.write(slot, w, [&](float value, float inverse, int i) {
    return Master::encode_stochastic(value * inverse, MasterNoise::of(bits[i]));
  });
  raise_amaxes(segment, slot, rounded.values(), level.amaxes);
}

/// The blocks past the first shard's chunks take the vectors'.
template <class Main>
__global__ void __launch_bounds__(kThreads, 2)
    adamw(Main shard, std::optional<Fp32Level> vectors, const AdamStep* numbers) {
  if (blockIdx.x < shard.chunks.size()) {
    update_chunk(shard, blockIdx.x, numbers);
  } else {
    update_chunk(*vectors, blockIdx.x - shard.chunks.size(), numbers);
  }
}

template <class Master, class First, class Second>
void update(const Context& context, const op::AdamW& op) {
  const Level<Master, First, Second> shard(op.shard);
  const std::optional<Fp32Level> vectors(op.vectors);
  launch(context, {.grid = shard.chunks.size() + (vectors ? vectors->chunks.size() : 0), .block = kThreads},
         adamw<Level<Master, First, Second>>, shard, vectors, op.step.data());
}

// ---- MasterAmax and CastWeight

constexpr int kWeightWidth = 16;
using MasterChunks = Chunks<kThreads * kWeightWidth>;

__global__ void __launch_bounds__(kThreads)
    master_amax(MasterChunks chunks, StateReader<MasterFormats> master, Magnitude* amaxes) {
  const Chunk chunk = chunks[blockIdx.x];
  if (chunk.empty() || chunk.segment->amax == WeightAmax::None) return;
  const auto slot = chunk.slot<kWeightWidth>();
  raise_amaxes(*chunk.segment, slot, master.read(slot), amaxes);
}

struct WorkingWeight {
  /// The scale of a tile, or the only one.
  __device__ Scale scale(std::int64_t index) const {
    return scaling == Scaling::Tile ? block_scale(amaxes[index], format::E4M3::kMax)
                                    : tensor_scale(amaxes[index], format::E4M3::kMax);
  }

  /// Divides the `count` weights from element `first` on by their scales.
  __device__ __forceinline__ Floats<kWeightWidth> unscale(Floats<kWeightWidth> weights, std::int64_t first,
                                                          int count) const {
    if (scaling == Scaling::None) return weights;
    if (scaling == Scaling::PerTensor) return weights * scale(0).inverse;
    TileWalk walk(first, columns);
    if (columns % kWeightWidth == 0) return weights * scale(walk.tile()).inverse;
#pragma unroll
    for (int i = 0; i < kWeightWidth; ++i, walk.advance()) {
      if (i < count) weights[i] *= scale(walk.tile()).inverse;
    }
    return weights;
  }

  /// Moves the weights from element `first` on to one of their two neighbours in `Format`.
  template <class Format>
  __device__ __forceinline__ void round_stochastically(Floats<kWeightWidth>& weights, std::int64_t first) const {
    const RandomKey block_key = key.with(first / kStateBlockSize);
    const auto offset = static_cast<std::uint32_t>(first % kStateBlockSize);
#pragma unroll
    for (int i = 0; i < kWeightWidth; ++i) {
      weights[i] = Format::decode(Format::encode_stochastic(weights[i], block_key.bits(offset + i)));
    }
  }

  Elements<WeightFormats> codes;
  std::int64_t columns;
  Scaling scaling;
  const float* amaxes;
  float* scales;
  std::int64_t scale_count;
  RandomKey key;
  std::int64_t first_element;  ///< Of `codes` in the parameter.
};

__global__ void __launch_bounds__(kThreads)
    cast_weight(StateReader<MasterFormats> master, std::int64_t real, std::int64_t first_element, WorkingWeight out) {
  const std::int64_t thread = thread_index();
  if (thread < out.scale_count) out.scales[thread] = out.scale(thread).scale;
  const std::int64_t position = thread * kWeightWidth;
  const int count = count_within<kWeightWidth>(real - position);
  if (count == 0) return;
  const std::int64_t first = first_element + position;
  Floats<kWeightWidth> weights = master.read(Slot<kWeightWidth>{position, true});
  if (out.codes.dtype == DType::BF16 || out.scaling == Scaling::Tile) {
    out.round_stochastically<format::BF16>(weights, first);
  }
  if (out.codes.dtype == DType::F16) out.round_stochastically<format::F16>(weights, first);
  out.codes.write(first - out.first_element, count, out.unscale(weights, first, count));
}

}  // namespace

void run(const Context& context, const op::AdamW& op) {
  using namespace format;
  if (op.shard.master.dtype() == DType::F32) return update<F32, F32, F32>(context, op);
  if (op.shard.first_moment.dtype() == DType::F32) return update<F16, F32, F32>(context, op);
  if (op.shard.second_moment.dtype() == DType::F16) return update<F16, E4M3, F16>(context, op);
  update<F16, E4M3, UE4M4>(context, op);
}

void run(const Context& context, const op::MasterAmax& op) {
  if (!op.amaxes.defined()) return;
  const MasterChunks chunks(op.segments, op.master);
  launch(context, chunks.one_block_each(), master_amax, chunks, StateReader<MasterFormats>(op.master),
         op.amaxes.data<Magnitude>());
}

void run(const Context& context, const op::CastWeight& op) {
  const WorkingWeight out{.codes = Elements<WeightFormats>(op.out),
                          .columns = columns_of(op.out),
                          .scaling = op.out.scaling(),
                          .amaxes = data_if_defined<float>(op.amaxes),
                          .scales = data_if_defined<float>(op.out.scales()),
                          .scale_count = op.out.scales().defined() ? op.out.scales().numel() : 0,
                          .key = op.key,
                          .first_element = op.first_of_out};
  const std::int64_t real =
      std::clamp<std::int64_t>(op.first_of_out + op.out.numel() - op.first_element, 0, op.master.numel());
  launch(context, one_thread_each(std::max(ceil_div(real, kWeightWidth), out.scale_count)), cast_weight,
         StateReader<MasterFormats>(op.master), real, op.first_element, out);
}

}  // namespace fp8train::cuda
