// Attention without tensor cores or PTX, for FP32, for heads that the flash kernels cannot take, and as their
// fall-back. A warp computes one head of one token, always as a weighted sum of rows.
#include <cmath>

#include "kernels/cuda/attention/problem.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda::attention {
namespace {

constexpr int kWarps = 4;
constexpr int kFeaturesPerLane = 4;

/// The calling warp's token and head.
struct Place {
  __device__ Place(const Problem& problem, int heads) {
    const std::int64_t index = std::int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarpSize;
    present = index < std::int64_t{problem.tokens} * heads;
    if (!present) return;
    const auto token = static_cast<int>(index % problem.tokens);
    head = static_cast<int>(index / problem.tokens);

    int low = 0;
    int high = problem.sequences;
    while (high - low > 1) {
      const int middle = low + (high - low) / 2;
      (problem.offsets[middle] <= token ? low : high) = middle;
    }
    start = problem.offsets[low];
    length = problem.offsets[low + 1] - start;
    position = token - start;
  }

  bool present;
  int head = 0;
  int start = 0;
  int length = 0;
  int position = 0;
};

template <class Format, class Code>
__device__ float dot(const Code* a, const Code* b, int size) {
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < size; ++i) sum = fmaf(Format::decode(a[i]), Format::decode(b[i]), sum);
  return sum;
}

template <class Code>
struct Term {
  float weight;
  const Code* row;
};

/// Writes the sum of term(i).weight × term(i).row over i < count. The lanes first compute one term each, and then add
/// all of those to their own features.
template <class Format, class Code, class MakeTerm>
__device__ void write_weighted_sum(Code* out, int size, Magnitude* amax, int count, MakeTerm term) {
  __shared__ Term<Code> all_terms[kWarps][kWarpSize];
  Term<Code>* terms = all_terms[threadIdx.x / kWarpSize];
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  Magnitude largest = 0;
  for (int first_feature = 0; first_feature < size; first_feature += kFeaturesPerLane * kWarpSize) {
    const auto feature = [&](int j) { return first_feature + j * kWarpSize + lane; };
    float sums[kFeaturesPerLane] = {};
    for (int first = 0; first < count; first += kWarpSize) {
      if (first + lane < count) terms[lane] = term(first + lane);
      __syncwarp();
#pragma unroll 1
      for (int i = 0; i < smaller(count - first, kWarpSize); ++i) {
#pragma unroll
        for (int j = 0; j < kFeaturesPerLane; ++j) {
          if (feature(j) < size) sums[j] = fmaf(terms[i].weight, Format::decode(terms[i].row[feature(j)]), sums[j]);
        }
      }
      __syncwarp();
    }
#pragma unroll
    for (int j = 0; j < kFeaturesPerLane; ++j) {
      if (feature(j) >= size) continue;
      const Code code = out[feature(j)] = Format::encode(sums[j]);
      largest = larger(largest, magnitude(Format::decode(code)));
    }
  }
  emit_amax(amax, largest);
}

template <class Format, class Code = typename Format::Code>
__global__ void __launch_bounds__(kWarps* kWarpSize) plain_forward(Problem problem, Forward<Code> data) {
  const Place place(problem, problem.heads);
  if (!place.present) return;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int group = place.head / problem.group_size();
  const int token = place.start + place.position;
  const Code* query = problem.queries(data.qkv, token, place.head).first;
  const auto score = [&](int key) {
    return dot<Format>(query, problem.keys(data.qkv, place.start, group)[key], problem.head_size) * problem.scale;
  };

  const int first_key = problem.first_key(place.position);
  const int last_key = problem.last_key(place.position, place.length);
  float peak = -INFINITY;
  for (int key = first_key + lane; key <= last_key; key += kWarpSize) peak = fmaxf(peak, score(key));
  peak = warp_max(peak);
  float sum = 0;
  for (int key = first_key + lane; key <= last_key; key += kWarpSize) sum += expf(score(key) - peak);
  sum = warp_sum(sum);
  if (lane == 0) data.log_sum[problem.query_index(token, place.head)] = peak + logf(sum);

  const RandomKey dropout_key = problem.mask.row_key(token).with(place.head);
  write_weighted_sum<Format>(problem.outputs(data.out, token, place.head).first, problem.head_size, data.amax,
                             last_key + 1 - first_key, [&](int i) {
                               const int key = first_key + i;
                               return Term<Code>{expf(score(key) - peak) / sum * problem.mask.factor(dropout_key, key),
                                                 problem.values(data.qkv, place.start, group)[key]};
                             });
}

/// What one pair of a query and a key adds to the gradient of each.
template <class Code>
struct PairTerms {
  Term<Code> to_query;
  Term<Code> to_key;
  Term<Code> to_value;
};

template <class Format, class Code>
__device__ PairTerms<Code> differentiate(const Problem& problem, const Backward<Code>& data, int start, int head,
                                         int query_position, int key_position) {
  const int group = head / problem.group_size();
  const Code* query = problem.queries(data.qkv, start, head)[query_position];
  const Code* out_grad = problem.outputs(data.out_grad, start, head)[query_position];
  const Code* key = problem.keys(data.qkv, start, group)[key_position];
  const Code* value = problem.values(data.qkv, start, group)[key_position];
  const QueryFacts facts = data.facts[problem.query_index(start + query_position, head)];

  const float probability = expf(dot<Format>(query, key, problem.head_size) * problem.scale - facts.log_sum);
  const float kept = problem.mask.factor(facts.dropout_key, key_position);
  const float weight_grad = dot<Format>(out_grad, value, problem.head_size) * kept;
  const float score_grad = probability * (weight_grad - facts.mean_weight_grad) * problem.scale;
  return {{score_grad, key}, {score_grad, query}, {probability * kept, out_grad}};
}

/// Here a place's head counts through the queries, keys and values.
template <class Format, class Code = typename Format::Code>
__global__ void __launch_bounds__(kWarps* kWarpSize) plain_backward(Problem problem, Backward<Code> data) {
  const Place place(problem, problem.qkv_heads());
  if (!place.present) return;
  const bool is_query = place.head < problem.heads;
  const bool is_key = !is_query && place.head < problem.heads + problem.key_value_heads;
  const int first_head = (place.head - problem.heads) % problem.key_value_heads * problem.group_size();
  const int first_key = problem.first_key(place.position);
  const int keys = problem.last_key(place.position, place.length) + 1 - first_key;
  const int first_query = problem.first_query(place.position);
  const int queries = problem.end_query(place.position, place.length) - first_query;

  write_weighted_sum<Format>(problem.queries(data.qkv_grad, place.start, place.head)[place.position], problem.head_size,
                             data.amax, is_query ? keys : queries * problem.group_size(), [&](int i) {
                               const PairTerms<Code> terms = differentiate<Format>(
                                   problem, data, place.start, is_query ? place.head : first_head + i / queries,
                                   is_query ? place.position : first_query + i % queries,
                                   is_query ? first_key + i : place.position);
                               if (is_query) return terms.to_query;
                               if (is_key) return terms.to_key;
                               return terms.to_value;
                             });
}

Launch warp_for_each(const Problem& problem, int heads) {
  return {.grid = ceil_div(std::int64_t{problem.tokens} * heads, kWarps), .block = std::int64_t{kWarps} * kWarpSize};
}

}  // namespace

template <class Format>
void plain(const Context& context, const Problem& problem, const Forward<typename Format::Code>& data) {
  launch(context, warp_for_each(problem, problem.heads), plain_forward<Format>, problem, data);
}

template <class Format>
void plain(const Context& context, const Problem& problem, const Backward<typename Format::Code>& data) {
  launch(context, warp_for_each(problem, problem.qkv_heads()), plain_backward<Format>, problem, data);
}

template void plain<format::F32>(const Context&, const Problem&, const Forward<float>&);
template void plain<format::BF16>(const Context&, const Problem&, const Forward<std::uint16_t>&);
template void plain<format::F16>(const Context&, const Problem&, const Forward<std::uint16_t>&);
template void plain<format::F32>(const Context&, const Problem&, const Backward<float>&);
template void plain<format::BF16>(const Context&, const Problem&, const Backward<std::uint16_t>&);
template void plain<format::F16>(const Context&, const Problem&, const Backward<std::uint16_t>&);

}  // namespace fp8train::cuda::attention
