#include "zero/piecewise_load.hpp"

#include <utility>

#include "core/device_memory.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {

std::vector<BlockRange> pieces_of(BlockRange blocks, const Placement& placement, bool offloaded) {
  if (!offloaded || blocks.size() <= placement.piece_blocks) return {blocks};
  const std::int64_t count = ceil_div(blocks.size(), placement.piece_blocks);
  std::vector<BlockRange> pieces;
  pieces.reserve(count);
  for (std::int64_t i = 0; i < count; ++i)
    pieces.push_back({blocks.begin + blocks.size() * i / count, blocks.begin + blocks.size() * (i + 1) / count});
  return pieces;
}

PiecewiseLoad::PiecewiseLoad(const Placement& placement, Tensor state)
    : placement_(&placement),
      state_(std::move(state)),
      pieces_(pieces_of({0, state_.numel() / kStateBlockSize}, placement, state_.device() != placement.device)),
      arrival_(start(0)) {}

std::optional<PiecewiseLoad::Piece> PiecewiseLoad::next() {
  if (next_ == pieces_.size()) return std::nullopt;
  Arrival current = std::exchange(arrival_, start(next_ + 1));
  return Piece{pieces_[next_++].begin, current.get()};
}

Arrival PiecewiseLoad::start(std::size_t piece) const {
  const Pool::Purpose purpose(placement_->device.memory().pool(), MemoryUse::State);
  return piece < pieces_.size() ? placement_->link->load(blocks_of(state_, pieces_[piece])) : Arrival();
}

}  // namespace fp8train
