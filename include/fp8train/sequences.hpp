#pragma once

#include <cstdint>
#include <optional>
#include <span>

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
  std::int64_t tokens() const { return positions_.numel(); }
  /// The largest of them.
  std::int64_t max_length() const { return max_length_; }
  /// I32 [sequences + 1]: each sequence's first row, and then tokens().
  const Tensor& offsets() const { return offsets_; }
  /// I32 [tokens]: each token's index within its sequence.
  const Tensor& positions() const { return positions_; }

  // The rest is for the library's own use.

  /// I64 [tokens]: a number for each token that is unique within the step. Defined if `first_example` was given.
  const Tensor& token_keys() const { return token_keys_; }
  /// `tokens` more of the one sequence that `cache` holds.
  Sequences(const Device& device, detail::KvCache& cache, std::int32_t tokens);
  detail::KvCache* cache() const { return cache_; }

 private:
  Tensor offsets_;
  Tensor positions_;
  Tensor token_keys_;
  std::int64_t max_length_ = 0;
  detail::KvCache* cache_ = nullptr;
};

}  // namespace fp8train
