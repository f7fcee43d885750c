#include "zero/reduce_scatter.hpp"

#include <algorithm>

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

Tensor ReduceScatter::Gathered::part_of(int source) const {
  const std::int64_t row = std::ranges::lower_bound(sources, source) - sources.begin();
  return blocks_of(parts, {row * piece.size(), (row + 1) * piece.size()});
}

void ReduceScatter::start(Operands operands) {
  operands_ = std::move(operands);
  // No part is larger than rank 0's.
  for (std::int64_t first = 0; piece_of(0, first).size() > 0; first += kPiecesInBatch) {
    if (in_node_.size() == kMostBatchesInFlight) relay_oldest_batch();
    if (!subgroups().has_relays() && arriving_.size() == kMostBatchesInFlight) sum_oldest_batch();
    send_batch(first);
  }
  operands_.contribution = {};
}

ReduceScatter::Gathered ReduceScatter::gather(int owner, BlockRange piece, const Tensor& contribution) const {
  const int me = placement_.ranks->rank();
  std::vector<int> sources = subgroups().tree_of(owner).children;
  sources.insert(std::ranges::lower_bound(sources, me), me);
  // A rank that is alone on its node has nothing to sum for others.
  if (owner != me && sources.size() == 1) return {owner, piece, std::move(sources), contribution};
  const Tensor parts = empty_state(placement_.device, std::ssize(sources) * piece.size(), contribution.dtype());
  Gathered gathered{owner, piece, std::move(sources), parts};
  copy_stored(contribution, gathered.part_of(me));
  return gathered;
}

void ReduceScatter::send_batch(std::int64_t first) {
  Communicator& ranks = *placement_.ranks;
  Batch batch{.first = first};
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (std::int64_t index = first; index < first + kPiecesInBatch; ++index) {
    for (int owner = 0; owner < ranks.size(); ++owner) {
      const BlockRange piece = piece_of(owner, index);
      if (piece.size() == 0) continue;
      const auto& [parent, children] = subgroups().tree_of(owner);
      const Tensor contribution = blocks_of(operands_.contribution, piece);
      if (owner != ranks.rank() && !is_relayed(parent)) {
        add_messages(sends, parent, contribution);
        continue;
      }
      const Gathered& gathered =
          (owner == ranks.rank() ? batch.owned : batch.relayed).emplace_back(gather(owner, piece, contribution));
      for (const int child : children) {
        if (!is_relayed(child)) add_messages(receives, child, gathered.part_of(child));
      }
    }
  }
  batch.transfer = ranks.all_to_all(sends, receives);
  (subgroups().has_relays() ? in_node_ : arriving_).push_back(std::move(batch));
}

Tensor ReduceScatter::node_sum(const Gathered& gathered) const {
  if (gathered.sources.size() == 1) return gathered.parts;
  Tensor sum = empty_state(placement_.device, gathered.piece.size(), gathered.parts.dtype());
  // Each node rounds with the key of its own rank, and not as that rank rounded its contribution.
  backend_of(sum).run(op::SumStates{.parts = gathered.rows(),
                                    .state = sum,
                                    .key = keys_.contribution,
                                    .parameter = RandomKey{key_of(layout_)}.with(0).value,
                                    .first_block = gathered.piece.begin});
  return sum;
}

void ReduceScatter::relay_oldest_batch() {
  if (arriving_.size() == kMostBatchesInFlight) sum_oldest_batch();
  Batch batch = std::move(in_node_.front());
  in_node_.pop_front();
  batch.transfer->wait();
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (const Gathered& gathered : batch.relayed) add_messages(sends, gathered.owner, node_sum(gathered));
  batch.relayed.clear();
  for (const Gathered& gathered : batch.owned) {
    for (const int source : gathered.sources) {
      if (is_relayed(source)) add_messages(receives, source, gathered.part_of(source));
    }
  }
  batch.transfer = placement_.ranks->all_to_all(sends, receives);
  arriving_.push_back(std::move(batch));
}

void ReduceScatter::relay() {
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  while (!in_node_.empty()) relay_oldest_batch();
}

void ReduceScatter::sum_oldest_batch() {
  Communicator& ranks = *placement_.ranks;
  const Batch batch = std::move(arriving_.front());
  arriving_.pop_front();
  batch.transfer->wait();
  const std::int64_t first_owned = layout_.part(placement_.own_part()).begin;
  for (const Gathered& gathered : batch.owned) {
    backend_of(operands_.sum)
        .run(op::SumStates{.parts = gathered.rows(),
                           .state = blocks_of(operands_.sum, gathered.piece.from(first_owned)),
                           .accumulate = operands_.accumulate,
                           .key = keys_.reduction,
                           .parameter = key_of(layout_),
                           .first_block = gathered.piece.begin});
  }
  if (!operands_.replica.defined()) return;
  std::vector<Message> sums;
  for (std::int64_t index = batch.first; index < batch.first + kPiecesInBatch; ++index) {
    for (int rank = 0; rank < ranks.size(); ++rank)
      add_messages(sums, rank, blocks_of(operands_.replica, piece_of(rank, index)));
  }
  replicas_.push_back(ranks.all_gather_tensors(sums));
}

void ReduceScatter::finish() {
  relay();
  while (!arriving_.empty()) sum_oldest_batch();
  operands_ = {};
}

void ReduceScatter::await_replicas() {
  for (const auto& transfer : replicas_) transfer->wait();
  replicas_.clear();
}

void ReduceScatter::clear() {
  operands_ = {};
  in_node_.clear();
  arriving_.clear();
  replicas_.clear();
}

}  // namespace fp8train
