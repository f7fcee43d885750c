#include "zero/reduce_scatter.hpp"

#include "backend/backend.hpp"

namespace fp8train {
namespace {

/// Enough to keep a link busy, and few enough that a tiny bucket does not flood the transport.
constexpr std::int64_t kPiecesInBatch = 8;
constexpr std::size_t kMostBatchesInFlight = 2;

}  // namespace

ReduceScatter::ReduceScatter(FlatLayout layout, const Placement& placement, const GradientKeys& keys)
    : layout_(std::move(layout)),
      placement_(placement),
      keys_(keys),
      piece_blocks_(
          std::max<std::int64_t>(placement.policy.bucket_elements / kShardGranule / placement.ranks->size(), 1)) {}

BlockRange ReduceScatter::piece_of(int rank, std::int64_t index) const {
  const BlockRange part = layout_.part(placement_.part_of(rank));
  return part.within({part.begin + index * piece_blocks_, part.begin + (index + 1) * piece_blocks_});
}

void ReduceScatter::start(Operands operands) {
  operands_ = std::move(operands);
  // No part is larger than rank 0's.
  for (std::int64_t first = 0; piece_of(0, first).size() > 0; first += kPiecesInBatch) {
    if (arriving_.size() == kMostBatchesInFlight) sum_oldest_batch();
    send_batch(first);
  }
  operands_.contribution = {};
}

void ReduceScatter::send_batch(std::int64_t first) {
  Communicator& ranks = *placement_.ranks;
  const Tensor& outgoing = operands_.contribution;
  Batch batch{.first = first};
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (std::int64_t index = first; index < first + kPiecesInBatch && piece_of(0, index).size() > 0; ++index) {
    const BlockRange mine = piece_of(ranks.rank(), index);
    batch.parts.push_back(empty_state(placement_.device, ranks.size() * mine.size(), outgoing.dtype()));
    for (int rank = 0; rank < ranks.size(); ++rank) {
      const Tensor part = blocks_of(batch.parts.back(), {rank * mine.size(), (rank + 1) * mine.size()});
      if (rank == ranks.rank()) {
        copy_stored(blocks_of(outgoing, mine), part);
      } else {
        add_messages(sends, rank, blocks_of(outgoing, piece_of(rank, index)));
        add_messages(receives, rank, part);
      }
    }
  }
  batch.transfer = ranks.all_to_all(sends, receives);
  arriving_.push_back(std::move(batch));
}

void ReduceScatter::sum_oldest_batch() {
  Communicator& ranks = *placement_.ranks;
  const Batch batch = std::move(arriving_.front());
  arriving_.pop_front();
  batch.transfer->wait();
  const std::int64_t first_owned = layout_.part(placement_.own_part()).begin;
  std::vector<Message> sums;
  for (std::int64_t i = 0; i < std::ssize(batch.parts); ++i) {
    if (const BlockRange mine = piece_of(ranks.rank(), batch.first + i); mine.size() > 0) {
      backend_of(operands_.sum)
          .run(op::SumStates{.parts = batch.parts[i].reshape({ranks.size(), mine.size() * kStateBlockSize}),
                             .state = blocks_of(operands_.sum, mine.from(first_owned)),
                             .accumulate = operands_.accumulate,
                             .key = keys_.reduction,
                             .parameter = key_of(layout_),
                             .first_block = mine.begin});
    }
    for (int rank = 0; rank < ranks.size() && operands_.replica.defined(); ++rank) {
      add_messages(sums, rank, blocks_of(operands_.replica, piece_of(rank, batch.first + i)));
    }
  }
  if (operands_.replica.defined()) replicas_.push_back(ranks.all_gather_tensors(sums));
}

void ReduceScatter::finish() {
  while (!arriving_.empty()) sum_oldest_batch();
  operands_ = {};
}

void ReduceScatter::await_replicas() {
  for (const auto& transfer : replicas_) transfer->wait();
  replicas_.clear();
}

void ReduceScatter::clear() {
  operands_ = {};
  arriving_.clear();
  replicas_.clear();
}

}  // namespace fp8train
