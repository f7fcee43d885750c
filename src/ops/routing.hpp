// Sending each token to its experts, and their results back.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "fp8train/tensor.hpp"

namespace fp8train {

/// Each token's choice of the k experts with the highest scores; at a tie, the first. No token is dropped. A slot is
/// one token at one expert. Slots are sorted by expert and then by token, so each expert's are a run of rows.
class Routing {
 public:
  /// For F32 `scores` [tokens, experts]. It waits for the device, since the choices decide the experts' shapes.
  Routing(const Tensor& scores, int k);

  /// [experts + 1]: each expert's first slot, and then the number of slots.
  std::span<const std::int32_t> offsets() const { return offsets_; }
  /// F32 [experts]: how many tokens each has.
  Tensor counts() const;

  /// [tokens, k]: the chosen experts' entries of `values` [tokens, experts].
  Tensor chosen(const Tensor& values) const;
  /// [tokens, k] to [slots, 1].
  Tensor by_slot(const Tensor& values) const;

  /// [tokens, features] to [slots, features]: a copy of each token for each of its experts.
  Tensor dispatch(const Tensor& x) const;
  /// [slots, features] to [tokens, features]: the sum of each token's slots.
  Tensor combine(const Tensor& x) const;

 private:
  std::vector<std::int32_t> offsets_;
  // All are I32. A choice is an index into [tokens, k].
  Tensor slot_of_choice_;   ///< [tokens, k]
  Tensor score_of_choice_;  ///< [tokens, k]: an index into [tokens, experts].
  Tensor choice_of_slot_;
  Tensor token_of_slot_;
};

}  // namespace fp8train
