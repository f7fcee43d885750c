#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <vector>

#include "fp8train/sequences.hpp"

namespace fp8train {

/// What a model's layers keep of one sequence so far: attention's keys and values, or a recurrent layer's state. It
/// serves evaluation only.
class detail::KvCache {
 public:
  KvCache() = default;
  /// It takes no room for more tokens than these, unless it gets them.
  explicit KvCache(std::int64_t most_tokens) : most_tokens_(most_tokens) {}

  /// The tokens that every layer holds.
  std::int64_t length() const { return length_; }
  /// Call it once all layers have stored that many more.
  void advance(std::int64_t tokens) { length_ += tokens; }

  /// Whether the start of its tokens can be had without the rest. A recurrent state cannot go back.
  bool can_rewind() const { return recurrences_.empty(); }
  /// Forgets the tokens after these. Unless it can_rewind(), they must be all or none.
  void rewind(std::int64_t tokens) { length_ = tokens; }
  /// Replaces its tokens with the first of another cache, which can_rewind().
  void copy_start_of(const KvCache& other, std::int64_t tokens);

  /// What a cache of the same layers takes with room for that many tokens.
  std::int64_t bytes_for(std::int64_t tokens) const;

  /// The rows of the layer that `owner` stands for, with room for `tokens` more. They are `columns` wide, and have the
  /// device and dtype of `qkv`.
  const Tensor& rows_for(const void* owner, const Tensor& qkv, std::int64_t tokens, std::int64_t columns);

  /// Neither is defined before the layer's first call.
  struct Recurrence {
    Tensor recent_inputs;  ///< Of its convolution.
    Tensor state;
  };
  Recurrence& recurrence_of(const void* owner) { return recurrences_[owner]; }

 private:
  std::map<const void*, Tensor> layers_;
  std::map<const void*, Recurrence> recurrences_;
  std::int64_t length_ = 0;
  std::int64_t most_tokens_ = std::numeric_limits<std::int64_t>::max();
};

/// A sequence's cache, and where its new tokens lie among those of all.
struct CachedTokens {
  detail::KvCache* cache;
  std::int32_t begin;
  std::int32_t end;
};

/// Empty if the sequences have no caches.
std::vector<CachedTokens> cached_rows(const Sequences& sequences);

}  // namespace fp8train
