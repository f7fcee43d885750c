// Tokenized examples, packed into the rows that a sampler draws, and collated into batches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "fp8train/examples.hpp"
#include "fp8train/op_arguments.hpp"
#include "text/tokenizer/tokenizer.hpp"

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

namespace data {
class TokenFile;
}

/// A view of a mapped token file. A row is one example, or several once they are packed.
class Dataset {
 public:
  /// All of the file's examples.
  explicit Dataset(std::shared_ptr<const data::TokenFile> file);

  /// Some of these examples. `row_starts` says where each row starts among them, and then their number. Without it
  /// each is a row.
  Dataset select(std::vector<std::int64_t> examples, std::vector<std::int64_t> row_starts = {}) const;
  /// The same examples in the order of their files, each a row. Those that repeat follow in further rounds.
  Dataset unpacked() const;

  /// The rows.
  std::int64_t size() const { return row_starts_.empty() ? example_count() : std::ssize(row_starts_) - 1; }
  /// A row holds the examples from its start to that of the next. The start of row size() is example_count().
  std::int64_t row_start(std::int64_t row) const;

  std::int64_t example_count() const { return example_count_; }
  Example example(std::int64_t index) const;
  /// These four do not read the example's tokens.
  std::int64_t length(std::int64_t index) const;
  std::int64_t targets(std::int64_t index) const;
  ExampleFlags flags(std::int64_t index) const;
  /// Which of the parts of DatasetOptions::part_starts it comes from.
  std::size_t part(std::int64_t index) const;

  /// The tokens of all examples.
  std::int64_t tokens() const { return tokens_; }
  /// A hash of the tokens, the labels and how they divide into rows. It is the same on every machine.
  std::uint64_t fingerprint() const { return fingerprint_; }

 private:
  Dataset(std::shared_ptr<const data::TokenFile> file, std::vector<std::int64_t> places,
          std::vector<std::int64_t> row_starts);

  std::int64_t place_of(std::int64_t index) const;

  std::shared_ptr<const data::TokenFile> file_;
  std::vector<std::int64_t> places_;  ///< Of the examples in the file. Empty for all in order.
  std::vector<std::int64_t> row_starts_;
  std::int64_t example_count_ = 0;
  std::int64_t tokens_ = 0;
  std::uint64_t fingerprint_ = 0;
};

/// Puts uncut examples, of at most `row_length` tokens, into few rows of that length: each in turn, from the longest
/// down, joins the fullest row that has room. Rows then stand in the order of their first examples.
Dataset pack(const Dataset& dataset, std::int64_t row_length);

/// The share of the rows' room that tokens fill, from 0 to 1.
double packing_efficiency(const Dataset& dataset, std::int64_t row_length);

/// `step` is the entire step that `selection` is a part of. Without it, each earlier row counts as one example in
/// first_example, which is wrong for packed rows under dropout.
Batch collate(const Dataset& dataset, const Selection& selection, const Selection& step = {});

/// The selection's supervised targets, without collating it. For an entire step, the loss is a mean over these.
std::int64_t count_targets(const Dataset& dataset, const Selection& selection);
std::int64_t count_tokens(const Dataset& dataset, const Selection& selection);

}  // namespace fp8train
