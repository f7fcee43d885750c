// Rotary position embeddings and the norm of each query and key head. A warp takes one token's queries, keys or values.
// Its lanes form teams that hold a head each, so a lane meets the same features in every head and needs its turns once.
#include "kernels/common/rotation.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda {
namespace {

constexpr int kPairs = 8;
static_assert(kLargestRotaryHead / kWarpSize / 2 == kPairs);

/// What blockIdx.y counts.
enum Part : std::uint8_t { kQueries, kKeys, kValues, kParts };

struct Rotation {
  Rotation(const op::Rotation& rotation, const Tensor& qkv)
      : positions(rotation.positions.data<std::int32_t>()),
        frequencies(rotation.frequencies.data<std::uint64_t>()),
        query_weight(data_if_defined<float>(rotation.query_weight)),
        key_weight(data_if_defined<float>(rotation.key_weight)),
        tokens(rotation.positions.numel()),
        heads(rotation.heads),
        key_value_heads(rotation.key_value_heads),
        head_size(static_cast<int>(columns_of(qkv)) / (heads + 2 * key_value_heads)),
        pairs((head_size + 1) / 2),
        turned_pairs(static_cast<int>(rotation.frequencies.numel())),
        team(team_size(ceil_div(pairs, kPairs))),
        amplitude(rotation.amplitude),
        epsilon(rotation.epsilon) {}

  bool is_partial() const { return turned_pairs < pairs; }
  Launch shape() const { return {.grid = {ceil_div(tokens, kThreads / kWarpSize), kParts}, .block = kThreads}; }

  const std::int32_t* positions;
  const std::uint64_t* frequencies;
  const float* query_weight;
  const float* key_weight;
  std::int64_t tokens;
  int heads;
  int key_value_heads;
  int head_size;
  int pairs;  ///< Features that are not turned pair up too, so that every lane has as many.
  int turned_pairs;
  int team;
  float amplitude;
  float epsilon;
};

/// A lane's features of one head: the first of each of its pairs, and then their partners.
using Share = Floats<2 * kPairs>;

template <bool Partial>
class Lane {
 public:
  __device__ __forceinline__ explicit Lane(const Rotation& rotation)
      : token(thread_index() / kWarpSize),
        rotation_(rotation),
        team_index_(static_cast<int>(threadIdx.x % kWarpSize) / rotation.team),
        pair_(static_cast<int>(threadIdx.x) % rotation.team * kPairs),
        count_(token < rotation.tokens ? count_within<kPairs>(rotation.pairs - pair_) : 0) {}

  /// Null for heads that are not normalised.
  __device__ const float* weight() const {
    if (blockIdx.y == kValues) return nullptr;
    return blockIdx.y == kQueries ? rotation_.query_weight : rotation_.key_weight;
  }

  /// Calls body(the head's first element, whether it exists) in step with the whole warp.
  template <class Body>
  __device__ __forceinline__ void for_each_head(const Body& body) const {
    const int part = static_cast<int>(blockIdx.y);
    const int heads = part == kQueries ? rotation_.heads : rotation_.key_value_heads;
    const int before = part == kQueries ? 0 : rotation_.heads + (part - kKeys) * rotation_.key_value_heads;
    const std::int64_t first = token * (rotation_.heads + 2 * rotation_.key_value_heads) + before + team_index_;
#pragma unroll 1
    for (int done = 0; done < heads; done += kWarpSize / rotation_.team) {
      body((first + done) * rotation_.head_size, done + team_index_ < heads);
    }
  }

  template <class Format>
  __device__ __forceinline__ Share read(const CodeOf<Format>* data, std::int64_t head = 0, bool exists = true) const {
    const auto low = load_half<Format>(data, head, 0, exists);
    const auto high = load_half<Format>(data, head, 1, exists);
    const Floats<kPairs> halves[] = {decode(low), decode(high)};
    Share share;
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) share[i] = halves[i / kPairs][i % kPairs];
    return share;
  }

  /// Returns the amax of what it wrote.
  template <class Format>
  __device__ __forceinline__ Magnitude write(CodeOf<Format>* data, std::int64_t head, bool exists,
                                             const Share& share) const {
    Magnitude largest = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Floats<kPairs> run;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) run[i] = share[half * kPairs + i];
      store_half(data, head, half, exists, encode<Format>(run));
      run.fill_tail(count(half, exists), 0);
      largest = larger(largest, run.amax());
    }
    return largest;
  }

  /// The cosines, and then the sines times `direction`, all times the amplitude.
  __device__ __forceinline__ Share turns(float direction) const {
    Share all{};
    if (blockIdx.y == kValues || count_ == 0) return all;
    const std::int32_t position = rotation_.positions[token];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const Turn turn = turn_at(position, i < count_ && is_turned(pair_ + i) ? rotation_.frequencies[pair_ + i] : 0);
      all[i] = rotation_.amplitude * turn.cosine;
      all[kPairs + i] = direction * rotation_.amplitude * turn.sine;
    }
    return all;
  }

  __device__ __forceinline__ void apply(const Share& turns, Share& x) const {
    if (blockIdx.y == kValues) return;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if (is_turned(pair_ + i)) rotate_pair(x[i], x[kPairs + i], turns[i], turns[kPairs + i]);
    }
  }

  /// The mean of a · b over the team's head.
  __device__ __forceinline__ float mean(const Share& a, const Share& b) const {
    return lane_sum(add_products(0, a, b), 1, rotation_.team) / static_cast<float>(rotation_.head_size);
  }

  /// Zero for a head that does not exist, so that it adds nothing to any sum.
  __device__ __forceinline__ float inverse_rms(const Share& x, bool exists) const {
    const float inverse = 1 / sqrtf(mean(x, x) + rotation_.epsilon);
    return exists ? inverse : 0.0F;
  }

  /// Writes the sum of all teams' shares as the token's row of `rows`.
  __device__ __forceinline__ void write_total(float* rows, Share share) const {
#pragma unroll
    for (float& value : share.value) value = lane_sum(value, rotation_.team, kWarpSize);
    write<format::F32>(rows, token * rotation_.head_size, team_index_ == 0, share);
  }

  std::int64_t token;

 private:
  __device__ bool is_turned(int pair) const { return !Partial || pair < rotation_.turned_pairs; }

  /// Whether only some of the lane's pairs are turned, so that its features do not lie in two runs.
  __device__ bool is_split() const { return is_turned(pair_) && !is_turned(pair_ + count_ - 1); }

  /// Where a pair's first (0) or second (1) half lies in the head.
  __device__ int feature(int pair, int half) const {
    if (is_turned(pair)) return pair + half * rotation_.turned_pairs;
    return pair + (half == 0 ? rotation_.turned_pairs : rotation_.pairs);
  }

  /// The last pair of an odd head has no second half.
  __device__ int count(int half, bool exists) const {
    if (!exists) return 0;
    return Partial && half == 1 ? smaller(count_, rotation_.head_size / 2 - pair_) : count_;
  }

  template <class Format>
  __device__ __forceinline__ Pack<Format, kPairs> load_half(const CodeOf<Format>* data, std::int64_t head, int half,
                                                            bool exists) const {
    if (!is_split()) return load<Format, kPairs>(data, head + feature(pair_, half), count(half, exists));
    Pack<Format, kPairs> pack{};
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if (i < count(half, exists)) pack.put(i, data[head + feature(pair_ + i, half)]);
    }
    return pack;
  }

  template <class Format>
  __device__ __forceinline__ void store_half(CodeOf<Format>* data, std::int64_t head, int half, bool exists,
                                             const Pack<Format, kPairs>& pack) const {
    if (!is_split()) return store(data, head + feature(pair_, half), count(half, exists), pack);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if (i < count(half, exists)) data[head + feature(pair_ + i, half)] = pack.code(i);
    }
  }

  const Rotation& rotation_;
  int team_index_;
  int pair_;  ///< The first of its `count_` pairs.
  int count_;
};

template <class Format, bool Partial, class Code = CodeOf<Format>>
__global__ void __launch_bounds__(kThreads) rotate(Rotation rotation, const Code* in, Code* out) {
  const Lane<Partial> lane(rotation);
  const Share turns = lane.turns(1);
  const bool normalised = lane.weight() != nullptr;
  const Share weight = lane.template read<format::F32>(lane.weight(), 0, normalised);
  lane.for_each_head([&](std::int64_t head, bool exists) {
    Share x = lane.template read<Format>(in, head, exists);
    if (normalised) {
      x = x * lane.inverse_rms(x, exists);
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) x[i] *= weight[i];
    }
    lane.apply(turns, x);
    lane.template write<Format>(out, head, exists, x);
  });
}

template <class Code>
struct Backward {
  const Code* in;
  const Code* out_grad;
  Code* in_grad;
  float* query_parts;  ///< Optional: each token's share of the weight's gradient.
  float* key_parts;
  Magnitude* amax;
};

template <class Format, bool Partial, bool Normalised>
__global__ void __launch_bounds__(kThreads) rotate_backward(Rotation rotation, Backward<CodeOf<Format>> data) {
  const Lane<Partial> lane(rotation);
  const Share turns = lane.turns(-1);
  const bool normalised = Normalised && blockIdx.y != kValues;
  const Share weight = lane.template read<format::F32>(lane.weight(), 0, normalised && lane.weight() != nullptr);
  Share weight_grad{};
  Magnitude largest = 0;
  lane.for_each_head([&](std::int64_t head, bool exists) {
    Share grad = lane.template read<Format>(data.out_grad, head, exists);
    lane.apply(turns, grad);
    if (normalised) {
      Share x = lane.template read<Format>(data.in, head, exists);
      const float inverse = lane.inverse_rms(x, exists);
      x = x * inverse;
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) {
        weight_grad[i] = fmaf(grad[i], x[i], weight_grad[i]);
        grad[i] *= weight[i];
      }
      const float along = lane.mean(grad, x);
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) grad[i] = fmaf(-along, x[i], grad[i]) * inverse;
    }
    largest = larger(largest, lane.template write<Format>(data.in_grad, head, exists, grad));
  });
  float* parts = blockIdx.y == kQueries ? data.query_parts : data.key_parts;
  if (normalised && parts != nullptr) lane.write_total(parts, weight_grad);
  emit_block_amax(data.amax, round_amax<Format>(largest));
}

template <class Format, bool Partial>
auto backward_kernel(bool normalised) {
  return normalised ? rotate_backward<Format, Partial, true> : rotate_backward<Format, Partial, false>;
}

}  // namespace

void run(const Context& context, const op::Rotate& op) {
  const Rotation rotation(op.rotation, op.in);
  PlainFormats::dispatch(op.in.dtype(), [&]<class Format>(Format) {
    using Code = CodeOf<Format>;
    launch(context, rotation.shape(), rotation.is_partial() ? rotate<Format, true> : rotate<Format, false>, rotation,
           op.in.data<Code>(), op.out.data<Code>());
  });
}

void run(const Context& context, const op::RotateBackward& op) {
  const Rotation rotation(op.rotation, op.out_grad);
  const auto parts_for = [&](const Tensor& total) {
    return total.defined() ? Tensor::empty(context.device, {rotation.tokens, total.numel()}, DType::F32) : Tensor();
  };
  const Tensor query_parts = parts_for(op.query_weight_grad);
  const Tensor key_parts = parts_for(op.key_weight_grad);
  const bool normalised = rotation.query_weight != nullptr;
  PlainFormats::dispatch(op.out_grad.dtype(), [&]<class Format>(Format) {
    using Code = CodeOf<Format>;
    const Backward<Code> data{.in = data_if_defined<Code>(op.in),
                              .out_grad = op.out_grad.data<Code>(),
                              .in_grad = op.in_grad.data<Code>(),
                              .query_parts = data_if_defined<float>(query_parts),
                              .key_parts = data_if_defined<float>(key_parts),
                              .amax = begin_amax(op.amax)};
    launch(
        context, rotation.shape(),
        rotation.is_partial() ? backward_kernel<Format, true>(normalised) : backward_kernel<Format, false>(normalised),
        rotation, data);
  });
  if (query_parts.defined()) run(context, op::ColumnSums{.in = query_parts, .sums = op.query_weight_grad});
  if (key_parts.defined()) run(context, op::ColumnSums{.in = key_parts, .sums = op.key_weight_grad});
}

}  // namespace fp8train::cuda
