#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "fp8train/tensor.hpp"

namespace fp8train {

namespace detail {
class KvCache;
}

/// How the rows of a [tokens, features] tensor divide into examples. They lie end to end, without padding.
class Sequences {
 public:
  /// `first_example` is the first sequence's index within the entire step's batch. With it, dropout gives an example
  /// the same mask however the step is split into micro-batches.
  Sequences(const Device& device, std::span<const std::int32_t> lengths,
            std::optional<std::int64_t> first_example = std::nullopt);

  /// The sum of the lengths.
  std::int64_t tokens() const { return tokens_; }
  /// The largest of them.
  std::int64_t max_length() const { return max_length_; }
  /// I32 [sequences + 1]: each sequence's first row, and then tokens().
  const Tensor& offsets() const { return offsets_; }
  /// I32 [tokens]: each token's index within its sequence.
  const Tensor& positions() const { return positions_; }

  // The rest is for the library's own use.

  /// offsets(), on the host.
  std::span<const std::int32_t> host_offsets() const { return host_offsets_; }
  /// I64 [tokens]: the number by which dropout knows each token. If it is not defined, that is the token's row.
  const Tensor& token_keys() const { return token_keys_; }
  /// Whether those numbers are unique within the step, and not only within the micro-batch.
  bool has_step_keys() const { return first_example_.has_value(); }

  /// Some distinct rows, each with the dropout mask that it has here. They have no offsets or positions, so they serve
  /// only layers that treat each token alone.
  Sequences subset(std::span<const std::int32_t> rows) const;
  /// The same for the rows [begin, end), also of a subset. It has no gather() or scatter().
  Sequences slice(std::int64_t begin, std::int64_t end) const;
  /// A subset's rows of `x`, which has one for each of all tokens. If this is no subset, `x` itself.
  Tensor gather(const Tensor& x) const;
  /// The reverse, with zeros in the other rows.
  Tensor scatter(const Tensor& x) const;

  /// New tokens for the sequences that `caches` hold, with a length for each.
  Sequences(const Device& device, std::span<detail::KvCache* const> caches, std::span<const std::int32_t> lengths);
  /// One for each sequence, or none.
  std::span<detail::KvCache* const> caches() const { return caches_; }

 private:
  Tensor offsets_;
  Tensor positions_;
  Tensor token_keys_;
  Tensor rows_;    ///< Of a subset: where each of its tokens lies among all.
  Tensor places_;  ///< Of a subset: for each of all tokens its row here, or -1.
  std::vector<std::int32_t> host_offsets_ = {0};
  std::optional<std::int64_t> first_example_;
  std::int64_t tokens_ = 0;
  std::int64_t max_length_ = 0;
  std::vector<detail::KvCache*> caches_;
};

}  // namespace fp8train
