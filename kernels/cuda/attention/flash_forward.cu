// A block owns some queries and passes once over their keys, with a running maximum and sum for the softmax.
#include <cmath>
#include <limits>

#include "kernels/cuda/attention/tiles.cuh"

namespace fp8train::cuda::attention {
namespace {

constexpr float kLn2 = 0.693147181F;
constexpr float kLowest = std::numeric_limits<float>::lowest();

/// With 32 rows a warp, each key that is loaded serves twice as many. The widest heads leave no registers for that.
template <int Width>
constexpr int kBands = Width <= 128 ? 2 : 1;
template <int Width>
constexpr int kKeys = Width <= 128 ? 64 : 32;

template <int Width>
struct Shared {
  Tile<kBands<Width> * kBand, Width> queries;
  KeyStream<kKeys<Width>, Width> stream;
};

/// The softmax so far of a thread's rows, in base 2. The four threads of a row share `peak`, and split `sum`.
template <int Bands>
struct RunningSoftmax {
  static constexpr int kRows = 2 * Bands;

  /// The peak is finite, because a window may hide all of a row's first keys.
  __device__ __forceinline__ RunningSoftmax() {
#pragma unroll
    for (int row = 0; row < kRows; ++row) peak[row] = kLowest;
  }

  /// Turns unscaled scores into weights relative to the new peak, and brings `out` to that peak too.
  template <int Keys, int Width>
  __device__ __forceinline__ void absorb(Strip<Bands, Keys>& scores, float scale, Strip<Bands, Width>& out) {
    float largest[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) largest[row] = -INFINITY;
    scores.for_each([&](float score, int row, int) { largest[row] = fmaxf(largest[row], score); });
    float shrink[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float next =
          fmaxf(peak[row], warp_reduce<4>(largest[row], [](float a, float b) { return fmaxf(a, b); }) * scale);
      shrink[row] = ptx::fast_exp2(peak[row] - next);
      sum[row] *= shrink[row];
      peak[row] = next;
    }
    out.for_each([&](float& value, int row, int) { value *= shrink[row]; });
    scores.for_each([&](float& score, int row, int) {
      score = ptx::fast_exp2(fmaf(score, scale, -peak[row]));
      sum[row] += score;
    });
  }

  float peak[kRows];
  float sum[kRows] = {};
};

template <class Format, int Width, class Matmuls>
__device__ __forceinline__ void attend(const Problem& problem, const Task& task, const Forward<Half>& data) {
  constexpr int kOwn = kBands<Width>;
  // Without wgmma the operands take registers too, which leaves room for the scores of fewer keys.
  constexpr int kStep = Matmuls::kByWarpgroup || Width < 128 ? kKeys<Width> : 32;
  Shared<Width>& shared = *dynamic_shared<Shared<Width>>();
  shared.queries.start_load(problem.queries(data.qkv, task.start, task.head), task.first_row, task.length,
                            problem.head_size);
  const auto position = [&](int row) { return task.first_row + own_row(row); };

  RunningSoftmax<kOwn> softmax;
  Strip<kOwn, Width> out{};
  const auto consume = [&](int first_in_tile, const auto& keys, const auto& values, auto load_next) {
#pragma unroll 1
    for (int first = 0; first < kKeys<Width>; first += kStep) {
      const int first_key = first_in_tile + first;
      Strip<kOwn, kStep> scores;
      Matmuls::start_dot_products(scores, shared.queries, keys, first);
      if (first == 0) load_next();
      Matmuls::finish(scores);
      if (!problem.sees_all(task.first_row, kOwn * kBand, first_key, kStep, task.length)) {
        scores.for_each([&](float& score, int row, int key) {
          score = problem.sees(position(row), first_key + key, task.length) ? score : -INFINITY;
        });
      }
      softmax.absorb(scores, problem.scale * kLog2E, out);
      if (problem.mask.active()) {
#pragma unroll
        for (int row = 0; row < 2 * kOwn; ++row) {
          const RandomKey dropout_key =
              problem.mask.row_key(task.start + smaller(position(row), task.length - 1)).with(task.head);
          scores.for_each([&](float& weight, int of_weight, int key) {
            if (of_weight == row) weight *= problem.mask.factor(dropout_key, first_key + key);
          });
        }
      }
      Weights<Format, kOwn, kStep> weights(scores);
      Matmuls::start_weighted_rows(out, weights, values, first);
      Matmuls::finish(out);
    }
  };
  shared.stream.template run<Matmuls>(problem, task, kOwn * kBand, data.qkv, consume);

  float inverse[2 * kOwn];
#pragma unroll
  for (int row = 0; row < 2 * kOwn; ++row) {
    const float sum = warp_sum<4>(softmax.sum[row]);
    inverse[row] = ptx::fast_reciprocal(sum);
    if (lane() % 4 == 0 && position(row) < task.length) {
      data.log_sum[problem.query_index(task.start + position(row), task.head)] =
          fmaf(softmax.peak[row], kLn2, logf(sum));
    }
  }
  out.for_each([&](float& value, int row, int) { value *= inverse[row]; });
  emit_amax(data.amax, store<Format>(out, shared.queries, problem.outputs(data.out, task.start, task.head), task,
                                     problem.head_size));
}

template <class Format, int Width>
__global__ void __launch_bounds__(kThreads) flash_forward(Problem problem, Tasks tasks, Forward<Half> data) {
  const Task task = tasks.of_block(problem);
  if (task.length == 0) return;
  with_matmuls<Format, kKeys<Width>>(
      [&]<class Matmuls>(Matmuls) { attend<Format, Width, Matmuls>(problem, task, data); });
}

}  // namespace

template <class Format>
void flash(const Context& context, const Problem& problem, const Forward<typename Format::Code>& data) {
  with_width(problem.head_size, [&]<int Width>(std::integral_constant<int, Width>) {
    const TileList tiles(context, problem, kBands<Width> * kBand);
    const Tasks tasks = tiles.tasks(Owned::Queries);
    launch(context, {.grid = tasks.blocks(problem), .block = kThreads, .shared_bytes = sizeof(Shared<Width>)},
           flash_forward<Format, Width>, problem, tasks, data);
  });
}

template void flash<format::BF16>(const Context&, const Problem&, const Forward<Half>&);
template void flash<format::F16>(const Context&, const Problem&, const Forward<Half>&);

}  // namespace fp8train::cuda::attention
