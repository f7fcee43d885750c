// Which rows of which head each block of a flash kernel owns.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention/problem.cuh"

namespace fp8train::cuda::attention {

enum class Owned : std::uint8_t { Queries, Keys };

/// One tile of one sequence. Those at the end of a list may have no length.
struct __align__(16) ListedTile {
  int start;  ///< The sequence's first token.
  int length;
  int rank;  ///< From 1, in the order of their work: a sequence's first queries or last keys have the least.
};

struct Task {
  int group;  ///< The key and value head.
  int head;   ///< The query head, or the group's first.
  int start;
  int length;     ///< 0 if the block has nothing to do.
  int first_row;  ///< Within the sequence.
};

/// A kernel's argument, which is valid while its TileList lives.
struct Tasks {
  /// The blocks of one key and value head run together, so that the cache serves what they share.
  __device__ Task of_block(const Problem& problem) const {
    const unsigned members = owned == Owned::Queries ? problem.group_size() : 1;
    const auto group = static_cast<int>(blockIdx.x / members / count);
    const ListedTile tile = tiles[blockIdx.x / members % count];
    const int index = owned == Owned::Queries ? tile.rank - 1 : (tile.length - 1) / rows + 1 - tile.rank;
    return {group, group * problem.group_size() + static_cast<int>(blockIdx.x % members), tile.start, tile.length,
            index * rows};
  }

  std::int64_t blocks(const Problem& problem) const {
    return std::int64_t{count} * (owned == Owned::Queries ? problem.heads : problem.key_value_heads);
  }

  const ListedTile* tiles;
  unsigned count;
  int rows;
  Owned owned;
};

/// The tiles of all sequences, those with the most work first: a long one that started late would leave most of the GPU
/// idle. The lengths are on the GPU, so a kernel makes the list, and the host bounds its size by one spare tile for
/// each sequence.
class TileList {
 public:
  TileList(const Context& context, const Problem& problem, int rows);

  Tasks tasks(Owned owned) const {
    return {tiles_.data<ListedTile>(), static_cast<unsigned>(tiles_.size(0)), rows_, owned};
  }

 private:
  Tensor tiles_;
  int rows_;
};

}  // namespace fp8train::cuda::attention
