#include "zero/piecewise_load.hpp"

#include <utility>

#include "core/device_memory.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {

std::vector<BlockRange> pieces_of(BlockRange blocks, std::int64_t most, std::int64_t granule) {
  if (blocks.size() <= most) return {blocks};
  const std::int64_t size = round_up(ceil_div(blocks.size(), ceil_div(blocks.size(), most)), granule);
  std::vector<BlockRange> pieces;
  for (std::int64_t first = blocks.begin; first < blocks.end; first += size)
    pieces.push_back(blocks.within({first, first + size}));
  return pieces;
}

PiecewiseLoad::PiecewiseLoad(const Placement& placement, Tensor state, std::vector<BlockRange> pieces)
    : placement_(&placement), state_(std::move(state)), pieces_(std::move(pieces)), arrival_(start(0)) {}

PiecewiseLoad::PiecewiseLoad(const Placement& placement, const Tensor& state)
    : PiecewiseLoad(placement, state,
                    pieces_of({0, state.numel() / kStateBlockSize},
                              state.device() == placement.device ? state.numel() : placement.piece_blocks)) {}

PiecewiseLoad::Piece PiecewiseLoad::next() {
  Arrival current = std::exchange(arrival_, start(next_ + 1));
  return {pieces_[next_++].begin, current.get()};
}

Arrival PiecewiseLoad::start(std::size_t piece) const {
  const Pool::Purpose purpose(placement_->device.memory().pool(), MemoryUse::State);
  return piece < pieces_.size() ? placement_->link->load(blocks_of(state_, pieces_[piece])) : Arrival();
}

}  // namespace fp8train
