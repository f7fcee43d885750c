#include <algorithm>

#include "kernels/cuda/attention/tasks.cuh"
#include "kernels/cuda/pieces.cuh"

namespace fp8train::cuda::attention {
namespace {

/// A thread takes one rank of one sequence, and counts the tiles that come before it.
__global__ void __launch_bounds__(kThreads)
    list_tiles(const std::int32_t* offsets, int sequences, int rows, ListedTile* tiles, std::int64_t count) {
  const std::int64_t index = thread_index();
  const auto own = static_cast<int>(index % sequences);
  const auto rank = static_cast<int>(index / sequences) + 1;
  const auto tiles_of = [&](int sequence) {
    return static_cast<int>(static_cast<unsigned>(offsets[sequence + 1] - offsets[sequence] + rows - 1) / rows);
  };
  const bool exists = rank <= tiles_of(own);
  if (!exists && index >= count) return;

  int before = 0;
  int total = 0;
  for (int sequence = 0; sequence < sequences; ++sequence) {
    const int ranks = tiles_of(sequence);
    before += larger(ranks - rank + (sequence < own ? 1 : 0), 0);
    total += ranks;
  }
  if (exists) tiles[before] = {offsets[own], offsets[own + 1] - offsets[own], rank};
  if (index >= total && index < count) tiles[index] = {};
}

}  // namespace

TileList::TileList(const Context& context, const Problem& problem, int rows) : rows_(rows) {
  const std::int64_t candidates = problem.sequences * ceil_div(problem.max_length, rows);
  const std::int64_t count = std::min<std::int64_t>(candidates, problem.tokens / rows + problem.sequences);
  tiles_ = Tensor::empty(context.device, {count, sizeof(ListedTile)}, DType::U8);
  launch(context, one_thread_each(candidates), list_tiles, problem.offsets, problem.sequences, rows,
         tiles_.data<ListedTile>(), count);
}

}  // namespace fp8train::cuda::attention
