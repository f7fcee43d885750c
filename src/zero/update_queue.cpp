#include "zero/update_queue.hpp"

#include "backend/backend.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {
namespace {

/// In the order of a launch's arrivals. The update only reads the first.
constexpr std::array kAdamOperands = {&op::AdamShard::gradient, &op::AdamShard::master, &op::AdamShard::first_moment,
                                      &op::AdamShard::second_moment};

}  // namespace

void UpdateQueue::start(const std::vector<UnitUpdate>& launches) {
  for (const auto& [unit, adamw] : launches) {
    const std::int64_t blocks = adamw.shard.master.numel() / kStateBlockSize;
    if (pieces_.empty() || pieces_.back().unit != unit || pieces_.back().blocks + blocks > placement_.piece_blocks)
      pieces_.push_back({.unit = unit});
    pieces_.back().blocks += blocks;
    pieces_.back().launches.push_back(adamw);
  }
  if (!pieces_.empty()) start_loads(pieces_.front());
}

void UpdateQueue::run_through(int unit) {
  while (!pieces_.empty() && pieces_.front().unit <= unit) {
    placement_.link->finish_stores();
    if (pieces_.size() > 1) start_loads(pieces_[1]);
    run(pieces_.front());
    pieces_.pop_front();
  }
}

// Vectors are never offloaded.
void UpdateQueue::start_loads(Piece& piece) const {
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  while (piece.arrivals.size() < piece.launches.size()) {
    const op::AdamShard& stored = piece.launches[piece.arrivals.size()].shard;
    std::array<Arrival, kAdamOperands.size()> arrivals;
    for (std::size_t i = 0; i < arrivals.size(); ++i) arrivals[i] = placement_.link->load(stored.*kAdamOperands[i]);
    piece.arrivals.push_back(std::move(arrivals));
  }
}

void UpdateQueue::run(Piece& piece) const {
  start_loads(piece);  // Only if they failed before.
  for (std::size_t launch = 0; launch < piece.launches.size(); ++launch) {
    const op::AdamShard& stored = piece.launches[launch].shard;
    op::AdamW adamw = piece.launches[launch];
    for (std::size_t i = 0; i < kAdamOperands.size(); ++i)
      adamw.shard.*kAdamOperands[i] = piece.arrivals[launch][i].get();
    backend_of(placement_.device).run(adamw);
    for (std::size_t i = 1; i < kAdamOperands.size(); ++i)
      placement_.link->store(adamw.shard.*kAdamOperands[i], stored.*kAdamOperands[i]);
  }
}

}  // namespace fp8train
