#include "fp8train/sequences.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/check.hpp"
#include "ops/kv_cache.hpp"
#include "ops/operands.hpp"
#include "ops/tape.hpp"

namespace fp8train {
namespace {

std::int64_t token_key(std::int64_t example, std::int32_t position) { return (example << 32) + position; }

/// take_rows() where no row is taken twice, so that the gradient is a gather too.
Tensor move_rows(const Tensor& x, const Tensor& sources, const Tensor& destinations) {
  Tensor out = gather_rows(x, sources);
  if (Tape* tape = recording_tape(x)) {
    tape->record(
        out, [destinations, to_x = Edge(x)](const Tensor& out_grad) { to_x.add(gather_rows(out_grad, destinations)); });
  }
  return out;
}

}  // namespace

Sequences::Sequences(const Device& device, std::span<const std::int32_t> lengths,
                     std::optional<std::int64_t> first_example)
    : first_example_(first_example) {
  for (const std::int32_t length : lengths) {
    if (length < 0) fail<UsageError>("Sequences: a length is {}", length);
    if (length > std::numeric_limits<std::int32_t>::max() - tokens_) {
      fail<UsageError>("Sequences: a micro-batch must have fewer than 2^31 tokens");
    }
    tokens_ += length;
    host_offsets_.push_back(static_cast<std::int32_t>(tokens_));
    max_length_ = std::max<std::int64_t>(max_length_, length);
  }

  std::vector<std::int32_t> positions;
  std::vector<std::int64_t> keys;
  std::int64_t example = first_example.value_or(0);
  for (const std::int32_t length : lengths) {
    for (std::int32_t position = 0; position < length; ++position) {
      positions.push_back(position);
      keys.push_back(token_key(example, position));
    }
    ++example;
  }
  offsets_ = Tensor::from_host(device, {std::ssize(host_offsets_)}, host_offsets_);
  positions_ = Tensor::from_host(device, {tokens_}, positions);
  if (first_example) token_keys_ = Tensor::from_host(device, {tokens_}, keys);
}

Sequences::Sequences(const Device& device, std::span<detail::KvCache* const> caches,
                     std::span<const std::int32_t> lengths)
    : Sequences(device, lengths) {
  if (caches.size() != lengths.size())
    fail<UsageError>("Sequences: there are {} caches for {} lengths", caches.size(), lengths.size());
  caches_.assign(caches.begin(), caches.end());
  std::vector<std::int32_t> positions(tokens_);
  for (std::size_t i = 0; i < caches.size(); ++i) {
    std::iota(positions.begin() + host_offsets_[i], positions.begin() + host_offsets_[i + 1],
              static_cast<std::int32_t>(caches[i]->length()));
  }
  positions_ = Tensor::from_host(device, {tokens_}, positions);
}

Sequences Sequences::subset(std::span<const std::int32_t> rows) const {
  // All three have room for every token. Otherwise the count of rows would shift the addresses of later tensors, and no
  // block could replay its CUDA graph.
  std::vector<std::int32_t> sources(tokens_);
  std::vector<std::int32_t> places(tokens_, -1);
  std::vector<std::int64_t> keys(tokens_);
  for (std::int32_t place = 0; place < std::ssize(rows); ++place) {
    const std::int32_t row = rows[place];
    const std::int64_t sequence = std::ranges::upper_bound(host_offsets_, row) - host_offsets_.begin() - 1;
    sources[place] = row;
    places[row] = place;
    keys[place] = first_example_ ? token_key(*first_example_ + sequence, row - host_offsets_[sequence]) : row;
  }
  const Device& device = offsets_.device();
  Sequences some(device, {}, first_example_);
  some.tokens_ = std::ssize(rows);
  some.rows_ = Tensor::from_host(device, {tokens_}, sources).slice(0, some.tokens_);
  some.places_ = Tensor::from_host(device, {tokens_}, places);
  some.token_keys_ = Tensor::from_host(device, {tokens_}, keys).slice(0, some.tokens_);
  return some;
}

// Of views, because an upload in the middle of a block could queue behind a prefetch from the host.
Sequences Sequences::slice(std::int64_t begin, std::int64_t end) const {
  Sequences some = *this;
  some.offsets_ = offsets_.slice(0, 1);
  some.positions_ = positions_.slice(0, 0);
  some.rows_ = some.places_ = {};
  some.host_offsets_ = {0};
  some.caches_.clear();
  some.max_length_ = 0;
  some.tokens_ = end - begin;
  if (token_keys_.defined()) {
    some.token_keys_ = token_keys_.slice(begin, end);
  } else {
    std::vector<std::int64_t> rows(some.tokens_);
    std::iota(rows.begin(), rows.end(), begin);
    some.token_keys_ = Tensor::from_host(offsets_.device(), {some.tokens_}, rows);
  }
  return some;
}

Tensor Sequences::gather(const Tensor& x) const { return rows_.defined() ? move_rows(x, rows_, places_) : x; }

Tensor Sequences::scatter(const Tensor& x) const { return rows_.defined() ? move_rows(x, places_, rows_) : x; }

}  // namespace fp8train
