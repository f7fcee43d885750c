// ScatterAddRows, without atomics. The rows are sorted by their index and then by their position. For each stretch of
// columns, the warp at the start of a run of equal indices then adds up the whole run, in the contract's order.
#include <utility>

#include "core/tensor_impl.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"

namespace fp8train::cuda {
namespace {

/// An index above a position. No two are equal, so a key's place in the order is the number of smaller keys.
using Key = std::uint64_t;

constexpr int kPositionBits = 32;
constexpr Key kNoKey = ~Key{0};  ///< Its index is negative.

__device__ Key make_key(std::int32_t index, std::int64_t position) {
  return Key{static_cast<std::uint32_t>(index)} << kPositionBits | static_cast<Key>(position);
}
__device__ std::int32_t index_of(Key key) { return static_cast<std::int32_t>(key >> kPositionBits); }
__device__ std::uint32_t position_of(Key key) { return static_cast<std::uint32_t>(key); }

/// Makes sorted runs of kThreads keys.
__global__ void __launch_bounds__(kThreads) sort_runs(const std::int32_t* indices, std::int64_t size, Key* sorted) {
  __shared__ Key keys[kThreads];
  const std::int64_t position = thread_index();
  const Key key = position < size ? make_key(indices[position], position) : kNoKey;
  keys[threadIdx.x] = key;
  __syncthreads();
  if (position >= size) return;
  int rank = 0;
#pragma unroll 8
  for (const Key other : keys) rank += other < key ? 1 : 0;
  sorted[position - threadIdx.x + rank] = key;
}

__device__ std::int64_t count_smaller(const Key* keys, std::int64_t begin, std::int64_t end, Key key) {
  std::int64_t low = begin;
  while (low < end) {
    const std::int64_t middle = (low + end) / 2;
    if (keys[middle] < key) {
      low = middle + 1;
    } else {
      end = middle;
    }
  }
  return low - begin;
}

constexpr int kMergedRuns = 4;

/// Merges each kMergedRuns sorted runs of `length` keys.
__global__ void __launch_bounds__(kThreads)
    merge_runs(const Key* keys, std::int64_t size, std::int64_t length, Key* merged) {
  const std::int64_t place = thread_index();
  if (place >= size) return;
  const Key key = keys[place];
  const std::int64_t own = place / length;
  const std::int64_t first = own - own % kMergedRuns;
  std::int64_t rank = place - own * length;
  for (std::int64_t other = first; other < first + kMergedRuns; ++other) {
    if (other != own) rank += count_smaller(keys, other * length, smaller(size, (other + 1) * length), key);
  }
  merged[first * length + rank] = key;
}

Tensor sorted_keys(const Context& context, const Tensor& indices) {
  const std::int64_t size = indices.numel();
  Tensor keys = Tensor::empty(context.device, {size}, DType::I64);
  Tensor spare = empty_like(keys);
  launch(context, one_thread_each(size), sort_runs, indices.data<std::int32_t>(), size, keys.data<Key>());
  for (std::int64_t length = kThreads; length < size; length *= kMergedRuns) {
    launch(context, one_thread_each(size), merge_runs, keys.data<Key>(), size, length, spare.data<Key>());
    std::swap(keys, spare);
  }
  return keys;
}

/// The additions of a run are a chain, so a frequent index is as fast as its rows are loaded ahead.
constexpr int kRowsInFlight = 16;
/// Small blocks, because a block keeps its registers for as long as its longest run lasts.
constexpr int kAddWarps = 2;

struct Table {
  float* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t first_row;
};

template <class Format>
__global__ void __launch_bounds__(kAddWarps* kWarpSize)
    add_runs(const Key* keys, std::int64_t size, const CodeOf<Format>* rows, Table table, std::int64_t warps_across) {
  constexpr int kWidth = kPackSize<Format>;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const std::int64_t warp = std::int64_t{blockIdx.x} * kAddWarps + threadIdx.x / kWarpSize;
  std::int64_t place = warp / warps_across;
  if (place >= size) return;
  const auto key_of_lane = [&] { return lane < kRowsInFlight && place + lane < size ? keys[place + lane] : kNoKey; };
  Key key = key_of_lane();
  const std::int32_t index = index_of(keys[place]);
  const std::int64_t row = index - table.first_row;
  if (row < 0 || row >= table.rows || (place > 0 && index_of(keys[place - 1]) == index)) return;

  const std::int64_t column = (warp % warps_across * kWarpSize + lane) * kWidth;
  const int count = count_within<kWidth>(table.columns - column);
  const std::int64_t target = row * table.columns + column;
  Floats<kWidth> sums = decode(load<format::F32, kWidth>(table.data, target, count));
  for (int batch = kRowsInFlight; batch == kRowsInFlight;) {
    batch = __popc(__ballot_sync(kFullWarp, index_of(key) == index));
    const std::uint32_t position = position_of(key);
    place += kRowsInFlight;
    key = key_of_lane();
    Pack<Format> packs[kRowsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (i < batch) packs[i] = load<Format>(rows, __shfl_sync(kFullWarp, position, i) * table.columns + column, count);
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (i < batch) sums += decode(packs[i]);
    }
  }
  store(table.data, target, count, encode<format::F32>(sums));
}

}  // namespace

void run(const Context& context, const op::ScatterAddRows& op) {
  const Tensor keys = sorted_keys(context, op.indices);
  const Table table{op.table.data<float>(), rows_of(op.table), columns_of(op.table), op.first_row};
  PlainFormats::dispatch(op.rows.dtype(), [&]<class Format>(Format) {
    const std::int64_t warps_across = ceil_div(table.columns, kWarpSize * kPackSize<Format>);
    launch(context, {.grid = ceil_div(keys.numel() * warps_across, kAddWarps), .block = kAddWarps * kWarpSize},
           add_runs<Format>, keys.data<Key>(), keys.numel(), op.rows.data<CodeOf<Format>>(), table, warps_across);
  });
}

}  // namespace fp8train::cuda
