#include "zero/gradient_sum.hpp"

#include "backend/backend.hpp"

namespace fp8train {
namespace {

/// Enough to keep a link busy, and few enough that a tiny bucket does not flood the transport.
constexpr std::int64_t kPiecesInBatch = 8;
constexpr std::size_t kMostBatchesInFlight = 2;

/// Rounding keys for all of a layout's blocks, apart from those of its parameters.
std::uint64_t key_of(const FlatLayout& layout) { return RandomKey{layout[0].key}.with(0).value; }

}  // namespace

GradientSum::GradientSum(FlatLayout layout, const StateFormat& format, const Placement& placement,
                         const GradientKeys& keys)
    : layout_(std::move(layout)),
      placement_(placement),
      keys_(keys),
      communication_dtype_(format.communication),
      wide_dtype_(format.open_ended_gradient),
      owned_(layout_.part(placement.own_part())),
      owned_segments_(placement.device, layout_.segments(owned_)),
      piece_blocks_(
          std::max<std::int64_t>(placement.policy.bucket_elements / kShardGranule / placement.ranks->size(), 1)),
      buffer_(zero_state(placement.device, (placement.shards_gradients() ? owned_ : layout_.blocks()).size(),
                         format.gradient)),
      has_contribution_(layout_.size()) {
  sum_in(buffer_);
}

void GradientSum::sum_in(const Tensor& buffer) {
  if (!placement_.shards_gradients()) contribution_ = buffer;
  owned_sum_ = placement_.shards_gradients() ? buffer : blocks_of(buffer, owned_);
}

const Tensor& GradientSum::contribution() {
  if (!contribution_.defined())
    contribution_ = empty_state(placement_.device, layout_.blocks().size(), communication_dtype_);
  return contribution_;
}

void GradientSum::add(int parameter, const Tensor& gradient) {
  if (gradient.numel() == 0) return;
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  backend_of(gradient).run(op::StoreState{.values = gradient.reshape({-1}),
                                          .state = blocks_of(contribution(), layout_.blocks_of(parameter)),
                                          .accumulate = has_contribution_[parameter],
                                          .key = keys_.contribution,
                                          .parameter = layout_[parameter].key});
  has_contribution_[parameter] = true;
}

Weight::Scratch GradientSum::direct_sum(int parameter) {
  const Shape& shape = layout_[parameter].shape;
  const Tensor blocks = blocks_of(contribution_, layout_.blocks_of(parameter));
  const bool fresh = !has_contribution_[parameter];
  has_contribution_[parameter] = true;
  return {.sum = blocks.slice(0, numel_of(shape)).reshape(shape), .fresh = fresh};
}

void GradientSum::zero_the_missing() {
  for (int parameter = 0; parameter < layout_.size(); ++parameter) {
    if (!has_contribution_[parameter]) clear_values(blocks_of(contribution(), layout_.blocks_of(parameter)));
    has_contribution_[parameter] = true;
  }
}

Tensor GradientSum::in_communication_dtype(const Tensor& contribution) const {
  if (contribution.dtype() == communication_dtype_) return contribution;
  Tensor outgoing = empty_state(placement_.device, layout_.blocks().size(), communication_dtype_);
  backend_of(outgoing).run(op::SumStates{.parts = contribution.reshape({1, contribution.numel()}),
                                         .state = outgoing,
                                         .key = keys_.contribution,
                                         .parameter = key_of(layout_)});
  return outgoing;
}

BlockRange GradientSum::piece_of(int rank, std::int64_t index) const {
  const BlockRange part = layout_.part(placement_.part_of(rank));
  return part.within({part.begin + index * piece_blocks_, part.begin + (index + 1) * piece_blocks_});
}

void GradientSum::start_reduce_scatter() {
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  zero_the_missing();
  const Tensor outgoing = in_communication_dtype(contribution());
  // No part is larger than rank 0's.
  for (std::int64_t first = 0; piece_of(0, first).size() > 0; first += kPiecesInBatch) {
    if (arriving_.size() == kMostBatchesInFlight) sum_oldest_batch();
    send_batch(outgoing, first);
  }
  if (!placement_.shards_gradients()) return;
  contribution_ = {};
  has_contribution_.assign(layout_.size(), false);
}

void GradientSum::send_batch(const Tensor& outgoing, std::int64_t first) {
  Communicator& ranks = *placement_.ranks;
  Batch batch{.first = first};
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (std::int64_t index = first; index < first + kPiecesInBatch && piece_of(0, index).size() > 0; ++index) {
    const BlockRange mine = piece_of(ranks.rank(), index);
    batch.parts.push_back(empty_state(placement_.device, ranks.size() * mine.size(), communication_dtype_));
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

void GradientSum::sum_oldest_batch() {
  Communicator& ranks = *placement_.ranks;
  const Batch batch = std::move(arriving_.front());
  arriving_.pop_front();
  batch.transfer->wait();
  std::vector<Message> sums;
  for (std::int64_t i = 0; i < std::ssize(batch.parts); ++i) {
    if (const BlockRange mine = piece_of(ranks.rank(), batch.first + i); mine.size() > 0) {
      backend_of(owned_sum_)
          .run(op::SumStates{.parts = batch.parts[i].reshape({ranks.size(), mine.size() * kStateBlockSize}),
                             .state = blocks_of(owned_sum_, mine.from(owned_.begin)),
                             .accumulate = adds_to_sum_,
                             .key = keys_.reduction,
                             .parameter = key_of(layout_),
                             .first_block = mine.begin});
    }
    for (int rank = 0; rank < ranks.size() && !placement_.shards_optimizer(); ++rank) {
      add_messages(sums, rank, blocks_of(contribution_, piece_of(rank, batch.first + i)));
    }
  }
  if (!placement_.shards_optimizer()) replicas_.push_back(ranks.all_gather_tensors(sums));
}

void GradientSum::finish_reduce_scatter() {
  while (!arriving_.empty()) sum_oldest_batch();
  adds_to_sum_ = placement_.shards_gradients();
}

void GradientSum::await_replicas() {
  for (const auto& transfer : replicas_) transfer->wait();
  replicas_.clear();
}

// What this rank owns holds everyone's sum so far, and goes on as its contribution. The rest has been counted.
void GradientSum::reopen() {
  await_replicas();
  clear_values(blocks_of(contribution_, {0, owned_.begin}));
  clear_values(blocks_of(contribution_, {owned_.end, layout_.blocks().end}));
}

void GradientSum::widen() {
  if (buffer_.dtype() == wide_dtype_ || buffer_.numel() == 0) return;
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  if (!wide_buffer_.defined())
    wide_buffer_ = empty_state(placement_.device, buffer_.numel() / kStateBlockSize, wide_dtype_);
  backend_of(buffer_).run(op::SumStates{.parts = buffer_.reshape({1, buffer_.numel()}), .state = wide_buffer_});
  sum_in(wide_buffer_);
}

void GradientSum::measure(const DeviceArray<double>& squares) {
  if (!placement_.has_peers()) zero_the_missing();
  backend_of(owned_sum_).run(op::SumSquares{.state = owned_sum_, .segments = owned_segments_, .sums = squares});
  await_replicas();
}

std::vector<int> GradientSum::measured() const {
  std::vector<int> parameters;
  for (int parameter = 0; parameter < layout_.size(); ++parameter) {
    if (layout_.share_of(parameter, owned_).size() > 0) parameters.push_back(parameter);
  }
  return parameters;
}

Tensor GradientSum::sum() const { return placement_.shards_optimizer() ? owned_sum_ : contribution_; }

void GradientSum::clear() {
  has_contribution_.assign(layout_.size(), false);
  adds_to_sum_ = false;
  arriving_.clear();
  replicas_.clear();
  if (wide_buffer_.defined()) sum_in(buffer_);
}

std::int64_t GradientSum::bytes() const { return stored_bytes(buffer_) + stored_bytes(wide_buffer_); }

}  // namespace fp8train
