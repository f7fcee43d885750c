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
  explicit Rotation(const op::Rotation& rotation)
      : positions(rotation.positions.data<std::int32_t>()),
        frequencies(rotation.frequencies.data<std::uint64_t>()),
        query_weight(data_if_defined<float>(rotation.query_weight)),
        key_weight(data_if_defined<float>(rotation.key_weight)),
        tokens(rotation.positions.numel()),
        heads(rotation.heads),
        key_value_heads(rotation.key_value_heads),
        pairs(static_cast<int>(rotation.frequencies.numel())),
        team(team_size(ceil_div(pairs, kPairs))),
        epsilon(rotation.epsilon) {}

  Launch shape() const { return {.grid = {ceil_div(tokens, kThreads / kWarpSize), kParts}, .block = kThreads}; }

  const std::int32_t* positions;
  const std::uint64_t* frequencies;
  const float* query_weight;
  const float* key_weight;
  std::int64_t tokens;
  int heads;
  int key_value_heads;
  int pairs;
  int team;
  float epsilon;
};

/// A lane's features of one head: a run in its first half, and their partners in the second.
using Share = Floats<2 * kPairs>;

class Lane {
 public:
  __device__ __forceinline__ explicit Lane(const Rotation& rotation)
      : token(thread_index() / kWarpSize),
        rotation_(rotation),
        team_index_(static_cast<int>(threadIdx.x % kWarpSize) / rotation.team),
        feature_(static_cast<int>(threadIdx.x) % rotation.team * kPairs),
        count_(token < rotation.tokens ? count_within<kPairs>(rotation.pairs - feature_) : 0) {}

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
      body((first + done) * 2 * rotation_.pairs, done + team_index_ < heads);
    }
  }

  template <class Format>
  __device__ __forceinline__ Share read(const CodeOf<Format>* data, std::int64_t head = 0, bool exists = true) const {
    const auto low = load<Format, kPairs>(data, head + feature_, exists ? count_ : 0);
    const auto high = load<Format, kPairs>(data, head + rotation_.pairs + feature_, exists ? count_ : 0);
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
      store(data, head + std::int64_t{half} * rotation_.pairs + feature_, exists ? count_ : 0, encode<Format>(run));
      run.fill_tail(exists ? count_ : 0, 0);
      largest = larger(largest, run.amax());
    }
    return largest;
  }

  /// The cosines, and then the sines times `direction`.
  __device__ __forceinline__ Share turns(float direction) const {
    Share all{};
    if (blockIdx.y == kValues || count_ == 0) return all;
    const std::int32_t position = rotation_.positions[token];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const Turn turn = turn_at(position, i < count_ ? rotation_.frequencies[feature_ + i] : 0);
      all[i] = turn.cosine;
      all[kPairs + i] = direction * turn.sine;
    }
    return all;
  }

  /// The mean of a · b over the team's head.
  __device__ __forceinline__ float mean(const Share& a, const Share& b) const {
    return lane_sum(add_products(0, a, b), 1, rotation_.team) / static_cast<float>(2 * rotation_.pairs);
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
    write<format::F32>(rows, token * 2 * rotation_.pairs, team_index_ == 0, share);
  }

  std::int64_t token;

 private:
  const Rotation& rotation_;
  int team_index_;
  int feature_;
  int count_;
};

__device__ __forceinline__ void apply(const Share& turns, Share& x) {
  if (blockIdx.y == kValues) return;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) rotate_pair(x[i], x[kPairs + i], turns[i], turns[kPairs + i]);
}

template <class Format, class Code = CodeOf<Format>>
__global__ void __launch_bounds__(kThreads) rotate(Rotation rotation, const Code* in, Code* out) {
  const Lane lane(rotation);
  const Share turns = lane.turns(1);
  const bool normalised = lane.weight() != nullptr;
  const Share weight = lane.read<format::F32>(lane.weight(), 0, normalised);
  lane.for_each_head([&](std::int64_t head, bool exists) {
    Share x = lane.read<Format>(in, head, exists);
    if (normalised) {
      x = x * lane.inverse_rms(x, exists);
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) x[i] *= weight[i];
    }
    apply(turns, x);
    lane.write<Format>(out, head, exists, x);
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

template <class Format, bool Normalised>
__global__ void __launch_bounds__(kThreads) rotate_backward(Rotation rotation, Backward<CodeOf<Format>> data) {
  const Lane lane(rotation);
  const Share turns = lane.turns(-1);
  const bool normalised = Normalised && blockIdx.y != kValues;
  const Share weight = lane.read<format::F32>(lane.weight(), 0, normalised);
  Share weight_grad{};
  Magnitude largest = 0;
  lane.for_each_head([&](std::int64_t head, bool exists) {
    Share grad = lane.read<Format>(data.out_grad, head, exists);
    apply(turns, grad);
    if (normalised) {
      Share x = lane.read<Format>(data.in, head, exists);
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
    largest = larger(largest, lane.write<Format>(data.in_grad, head, exists, grad));
  });
  float* parts = blockIdx.y == kQueries ? data.query_parts : data.key_parts;
  if (normalised && parts != nullptr) lane.write_total(parts, weight_grad);
  emit_block_amax(data.amax, round_amax<Format>(largest));
}

}  // namespace

void run(const Context& context, const op::Rotate& op) {
  const Rotation rotation(op.rotation);
  PlainFormats::dispatch(op.in.dtype(), [&]<class Format>(Format) {
    using Code = CodeOf<Format>;
    launch(context, rotation.shape(), rotate<Format>, rotation, op.in.data<Code>(), op.out.data<Code>());
  });
}

void run(const Context& context, const op::RotateBackward& op) {
  const Rotation rotation(op.rotation);
  const auto parts_for = [&](const Tensor& total) {
    return total.defined() ? Tensor::empty(context.device, {rotation.tokens, total.numel()}, DType::F32) : Tensor();
  };
  const Tensor query_parts = parts_for(op.query_weight_grad);
  const Tensor key_parts = parts_for(op.key_weight_grad);
  PlainFormats::dispatch(op.out_grad.dtype(), [&]<class Format>(Format) {
    using Code = CodeOf<Format>;
    const Backward<Code> data{.in = data_if_defined<Code>(op.in),
                              .out_grad = op.out_grad.data<Code>(),
                              .in_grad = op.in_grad.data<Code>(),
                              .query_parts = data_if_defined<float>(query_parts),
                              .key_parts = data_if_defined<float>(key_parts),
                              .amax = begin_amax(op.amax)};
    launch(context, rotation.shape(),
           rotation.query_weight != nullptr ? rotate_backward<Format, true> : rotate_backward<Format, false>, rotation,
           data);
  });
  if (query_parts.defined()) run(context, op::ColumnSums{.in = query_parts, .sums = op.query_weight_grad});
  if (key_parts.defined()) run(context, op::ColumnSums{.in = key_parts, .sums = op.key_weight_grad});
}

}  // namespace fp8train::cuda
