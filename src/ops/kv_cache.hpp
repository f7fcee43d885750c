#pragma once

#include <cstdint>
#include <map>

#include "fp8train/sequences.hpp"

namespace fp8train {

/// What a model's layers keep of one sequence so far: attention's keys and values, or a recurrent layer's state. It
/// serves evaluation only.
class detail::KvCache {
 public:
  /// The tokens that every layer holds.
  std::int64_t length() const { return length_; }
  /// Call it once all layers have stored that many more.
  void advance(std::int64_t tokens) { length_ += tokens; }

  /// The rows of the layer that `owner` stands for, with room for those of `qkv`. They are `columns` wide.
  const Tensor& rows_for(const void* owner, const Tensor& qkv, std::int64_t columns);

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
};

}  // namespace fp8train
