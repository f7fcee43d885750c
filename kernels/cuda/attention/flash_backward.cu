// Two kernels that each recompute the probabilities: one owns queries and the other owns keys and values. That takes
// seven matmuls where a single kernel takes five, but every sum has one owner, and so needs no atomics.
#include <cmath>

#include "kernels/cuda/attention/tiles.cuh"

namespace fp8train::cuda::attention {
namespace {

/// Rows streamed at a time. The widest heads take fewer, to stay within 99 KiB of shared memory.
template <int Width>
constexpr int kStreamed = Width <= 128 ? 64 : 16;

/// Of those, the rows whose scores are in registers at a time. Without wgmma the operands take registers too.
template <int Width, class Matmuls>
constexpr int kStep = Width == 128 && !Matmuls::kByWarpgroup ? 32 : kStreamed<Width>;

/// Turns each dot product of a query with a key into the weight of that key's value, and each dot product of the
/// output's gradient with a value into the gradient of the unscaled score. For a row and a column of the strips,
/// facts() gives the QueryFacts and key() the key's position.
template <int Columns, class Facts, class Key>
__device__ __forceinline__ void differentiate(Strip<1, Columns>& scores, Strip<1, Columns>& grads,
                                              const Problem& problem, Facts facts, Key key) {
  const auto with_factors = [&](auto dropout_factor) {
    scores.for_each_with(grads, [&](float& score, float& grad, int row, int column) {
      const QueryFacts& query = facts(row, column);
      const float probability = ptx::fast_exp2(fmaf(score, problem.scale * kLog2E, query.log_sum * -kLog2E));
      const float kept = dropout_factor(query, key(row, column));
      score = probability * kept;
      grad = probability * fmaf(grad, kept * problem.scale, query.mean_weight_grad * -problem.scale);
    });
  };
  if (problem.mask.active()) {
    with_factors(
        [&](const QueryFacts& query, int position) { return problem.mask.factor(query.dropout_key, position); });
  } else {
    with_factors([](const QueryFacts&, int) { return 1.0F; });
  }
}

template <int Width>
struct QueryShared {
  Tile<kBand, Width> queries;
  Tile<kBand, Width> out_grads;
  KeyStream<kStreamed<Width>, Width> stream;
};

template <class Format, int Width, class Matmuls>
__device__ __forceinline__ void write_query_gradients(const Problem& problem, const Task& task,
                                                      const Backward<Half>& data) {
  constexpr int kKeys = kStep<Width, Matmuls>;
  QueryShared<Width>& shared = *dynamic_shared<QueryShared<Width>>();
  shared.queries.start_load(problem.queries(data.qkv, task.start, task.head), task.first_row, task.length,
                            problem.head_size);
  shared.out_grads.start_load(problem.outputs(data.out_grad, task.start, task.head), task.first_row, task.length,
                              problem.head_size);
  const auto position = [&](int row) { return task.first_row + own_row(row); };
  QueryFacts facts[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    facts[row] = data.facts[problem.query_index(task.start + smaller(position(row), task.length - 1), task.head)];
  }

  Strip<1, Width> query_grads{};
  const auto consume = [&](int first_in_tile, const auto& keys, const auto& values, auto load_next) {
#pragma unroll 1
    for (int first = 0; first < kStreamed<Width>; first += kKeys) {
      const int first_key = first_in_tile + first;
      Strip<1, kKeys> scores;
      Strip<1, kKeys> grads;
      Matmuls::start_dot_products(scores, shared.queries, keys, first);
      Matmuls::start_dot_products(grads, shared.out_grads, values, first);
      if (first == 0) load_next();
      Matmuls::finish(scores, grads);
      if (!problem.sees_all(task.first_row, kBand, first_key, kKeys, task.length)) {
        scores.for_each([&](float& score, int row, int key) {
          score = problem.sees(position(row), first_key + key, task.length) ? score : -INFINITY;
        });
      }
      differentiate(
          scores, grads, problem, [&](int row, int) -> const QueryFacts& { return facts[row]; },
          [&](int, int key) { return first_key + key; });
      Weights<Format, 1, kKeys> score_grads(grads);
      Matmuls::start_weighted_rows(query_grads, score_grads, keys, first);
      Matmuls::finish(query_grads);
    }
  };
  shared.stream.template run<Matmuls>(problem, task, kBand, data.qkv, consume);
  emit_amax(data.amax, store<Format>(query_grads, shared.queries, problem.queries(data.qkv_grad, task.start, task.head),
                                     task, problem.head_size));
}

template <class Format, int Width>
__global__ void __launch_bounds__(kThreads) flash_query_gradients(Problem problem, Tasks tasks, Backward<Half> data) {
  const Task task = tasks.of_block(problem);
  if (task.length == 0) return;
  with_matmuls<Format, kStreamed<Width>>(
      [&]<class Matmuls>(Matmuls) { write_query_gradients<Format, Width, Matmuls>(problem, task, data); });
}

template <int Width>
struct KeyShared {
  Tile<kBand, Width> keys;
  Tile<kBand, Width> values;
  Tile<kStreamed<Width>, Width> queries[2];
  Tile<kStreamed<Width>, Width> out_grads[2];
  QueryFacts facts[2][kStreamed<Width>];
};

/// With the widest heads the registers hold only one of the two gradients, so each gets a launch.
enum class Of : std::uint8_t { Keys, Values, Both };

/// Streams the queries that see the block's keys, for each head of the group. Its strips are transposed: a row is a
/// key.
template <class Format, int Width, Of Wanted, class Matmuls>
__device__ __forceinline__ void write_key_gradients(const Problem& problem, const Task& task,
                                                    const Backward<Half>& data) {
  constexpr int kHeight = kStreamed<Width>;
  constexpr int kQueries = kStep<Width, Matmuls>;
  KeyShared<Width>& shared = *dynamic_shared<KeyShared<Width>>();
  shared.keys.start_load(problem.keys(data.qkv, task.start, task.group), task.first_row, task.length,
                         problem.head_size);
  shared.values.start_load(problem.values(data.qkv, task.start, task.group), task.first_row, task.length,
                           problem.head_size);
  const auto position = [&](int row) { return task.first_row + own_row(row); };

  const int last_key = smaller(task.first_row + kBand, task.length) - 1;
  const int begin_query = problem.first_query(task.first_row);
  const int end_query = problem.end_query(last_key, task.length);
  const auto advance = [&](int& first_query) {
    first_query = first_query + kHeight < end_query ? first_query + kHeight : begin_query;
  };
  int loaded_head = task.head;
  int loaded_query = begin_query;
  const auto start_load = [&](int /*i*/, int buffer) {
    shared.queries[buffer].start_load(problem.queries(data.qkv, task.start, loaded_head), loaded_query, task.length,
                                      problem.head_size);
    shared.out_grads[buffer].start_load(problem.outputs(data.out_grad, task.start, loaded_head), loaded_query,
                                        task.length, problem.head_size);
    if (const auto row = static_cast<int>(threadIdx.x); row < kHeight) {
      const int token = task.start + smaller(loaded_query + row, task.length - 1);
      ptx::start_copy(&shared.facts[buffer][row], &data.facts[problem.query_index(token, loaded_head)],
                      /*present=*/true);
    }
    advance(loaded_query);
    if (loaded_query == begin_query) ++loaded_head;
  };

  Strip<1, Width> key_grads{};
  Strip<1, Width> value_grads{};
  int first_in_tile = begin_query;
  const auto consume = [&](int /*i*/, int buffer, auto load_next) {
#pragma unroll 1
    for (int first = 0; first < kHeight; first += kQueries) {
      const int first_query = first_in_tile + first;
      Strip<1, kQueries> scores;
      Strip<1, kQueries> grads{};
      Matmuls::start_dot_products(scores, shared.keys, shared.queries[buffer], first);
      if (Wanted != Of::Values) Matmuls::start_dot_products(grads, shared.values, shared.out_grads[buffer], first);
      if (first == 0) load_next();
      Matmuls::finish(scores, grads);
      if (!problem.sees_all(first_query, kQueries, task.first_row, kBand, task.length) ||
          first_query + kQueries > task.length) {
        scores.for_each([&](float& score, int row, int query) {
          const bool seen =
              problem.sees(first_query + query, position(row), task.length) && first_query + query < task.length;
          score = seen ? score : -INFINITY;
        });
      }
      differentiate(
          scores, grads, problem,
          [&](int, int query) -> const QueryFacts& { return shared.facts[buffer][first + query]; },
          [&](int row, int) { return position(row); });
      Weights<Format, 1, kQueries> weights(scores);
      Weights<Format, 1, kQueries> score_grads(grads);
      if (Wanted != Of::Keys) Matmuls::start_weighted_rows(value_grads, weights, shared.out_grads[buffer], first);
      if (Wanted != Of::Values) Matmuls::start_weighted_rows(key_grads, score_grads, shared.queries[buffer], first);
      Matmuls::finish(value_grads, key_grads);
    }
    advance(first_in_tile);
  };
  stream_tiles<Matmuls>(0, ((end_query - begin_query - 1) / kHeight + 1) * problem.group_size(), start_load, consume);

  if (Wanted != Of::Values) {
    emit_amax(data.amax, store<Format>(key_grads, shared.keys, problem.keys(data.qkv_grad, task.start, task.group),
                                       task, problem.head_size));
  }
  if (Wanted != Of::Keys) {
    emit_amax(data.amax, store<Format>(value_grads, shared.values,
                                       problem.values(data.qkv_grad, task.start, task.group), task, problem.head_size));
  }
}

template <class Format, int Width, Of Wanted>
__global__ void __launch_bounds__(kThreads) flash_key_gradients(Problem problem, Tasks tasks, Backward<Half> data) {
  const Task task = tasks.of_block(problem);
  if (task.length == 0) return;
  with_matmuls<Format, kStreamed<Width>>(
      [&]<class Matmuls>(Matmuls) { write_key_gradients<Format, Width, Wanted, Matmuls>(problem, task, data); });
}

}  // namespace

template <class Format>
void flash(const Context& context, const Problem& problem, const Backward<typename Format::Code>& data) {
  const TileList tiles(context, problem, kBand);
  const auto start = [&](auto kernel, Owned owned, std::int64_t shared_bytes) {
    const Tasks tasks = tiles.tasks(owned);
    launch(context, {.grid = tasks.blocks(problem), .block = kThreads, .shared_bytes = shared_bytes}, kernel, problem,
           tasks, data);
  };
  with_width(problem.head_size, [&]<int Width>(std::integral_constant<int, Width>) {
    start(flash_query_gradients<Format, Width>, Owned::Queries, sizeof(QueryShared<Width>));
    if constexpr (Width <= 128) {
      start(flash_key_gradients<Format, Width, Of::Both>, Owned::Keys, sizeof(KeyShared<Width>));
    } else {
      start(flash_key_gradients<Format, Width, Of::Keys>, Owned::Keys, sizeof(KeyShared<Width>));
      start(flash_key_gradients<Format, Width, Of::Values>, Owned::Keys, sizeof(KeyShared<Width>));
    }
  });
}

template void flash<format::BF16>(const Context&, const Problem&, const Backward<Half>&);
template void flash<format::F16>(const Context&, const Problem&, const Backward<Half>&);

}  // namespace fp8train::cuda::attention
