#include "ops/kv_cache.hpp"

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "core/tensor_impl.hpp"

namespace fp8train {

const Tensor& detail::KvCache::rows_for(const void* owner, const Tensor& qkv, std::int64_t columns) {
  Tensor& rows = layers_[owner];
  if (length_ > 0 && !rows.defined()) fail<UsageError>("attention: the cache was filled by other layers");
  const std::int64_t needed = length_ + rows_of(qkv);
  if (rows.defined() && needed <= rows_of(rows)) return rows;

  // Growing by half keeps the copies rare, and the memory near what the reply turns out to need.
  constexpr std::int64_t kRowMultiple = 128;
  const Tensor larger =
      Tensor::empty(qkv.device(), {round_up(needed + needed / 2, kRowMultiple), columns}, qkv.dtype());
  if (length_ > 0) backend_of(qkv).run(op::Convert{.in = rows.slice(0, length_), .out = larger.slice(0, length_)});
  return rows = larger;
}

}  // namespace fp8train
