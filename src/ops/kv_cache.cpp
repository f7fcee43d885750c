#include "ops/kv_cache.hpp"

#include <algorithm>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "core/tensor_impl.hpp"

namespace fp8train {

void detail::KvCache::copy_start_of(const KvCache& other, std::int64_t tokens) {
  length_ = 0;
  for (const auto& [owner, theirs] : other.layers_) {
    const Tensor& mine = rows_for(owner, theirs, tokens, columns_of(theirs));
    backend_of(mine).run(op::Convert{.in = theirs.slice(0, tokens), .out = mine.slice(0, tokens)});
  }
  length_ = tokens;
}

std::int64_t detail::KvCache::bytes_for(std::int64_t tokens) const {
  std::int64_t bytes = 0;
  for (const auto& [owner, rows] : layers_) bytes += tokens * columns_of(rows) * size_of(rows.dtype());
  for (const auto& [owner, recurrence] : recurrences_) {
    for (const Tensor& kept : {recurrence.recent_inputs, recurrence.state}) bytes += kept.defined() ? kept.nbytes() : 0;
  }
  return bytes;
}

const Tensor& detail::KvCache::rows_for(const void* owner, const Tensor& qkv, std::int64_t tokens,
                                        std::int64_t columns) {
  Tensor& rows = layers_[owner];
  if (length_ > 0 && !rows.defined()) fail<UsageError>("attention: the cache was filled by other layers");
  const std::int64_t needed = length_ + tokens;
  if (rows.defined() && needed <= rows_of(rows)) return rows;

  // Growing by half keeps the copies rare, and the memory near what the reply turns out to need.
  constexpr std::int64_t kRowMultiple = 128;
  const std::int64_t room = std::min(round_up(needed + needed / 2, kRowMultiple), std::max(most_tokens_, needed));
  const Tensor larger = Tensor::empty(qkv.device(), {room, columns}, qkv.dtype());
  if (length_ > 0) backend_of(qkv).run(op::Convert{.in = rows.slice(0, length_), .out = larger.slice(0, length_)});
  return rows = larger;
}

std::vector<CachedTokens> cached_rows(const Sequences& sequences) {
  const std::span<const std::int32_t> offsets = sequences.host_offsets();
  std::vector<CachedTokens> all;
  all.reserve(sequences.caches().size());
  for (detail::KvCache* cache : sequences.caches())
    all.push_back({cache, offsets[all.size()], offsets[all.size() + 1]});
  return all;
}

}  // namespace fp8train
