// One tokenized example.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "fp8train/op_arguments.hpp"
#include "text/token.hpp"

namespace fp8train {

/// Labels are unshifted: labels[i] is what the model should predict after it has seen input_ids[0..i).
struct Example {
  std::vector<TokenId> input_ids;
  std::vector<TokenId> labels;

  /// The supervised labels, apart from the first, which nothing comes before.
  std::int64_t targets() const {
    return labels.empty() ? 0 : std::ssize(labels) - 1 - std::count(labels.begin() + 1, labels.end(), kIgnoreLabel);
  }

  bool operator==(const Example&) const = default;
};

struct ExampleFlags {
  /// It was cut at max_length.
  bool is_truncated = false;
  /// It comes from the same row of a file as the example before it.
  bool continues_row = false;
};

/// read = used + dropped.
struct ExampleCounts {
  std::int64_t read = 0;
  std::int64_t used = 0;
  /// Left out because they have no supervised target within max_length, as when their answer is blank.
  std::int64_t dropped = 0;
  /// Used, but cut at max_length.
  std::int64_t truncated = 0;

  bool operator==(const ExampleCounts&) const = default;
};

}  // namespace fp8train
