// Tokenized examples, in the rows that a sampler draws.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "data/example.hpp"

namespace fp8train {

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
  /// The same examples in the order of their files, each a row.
  Dataset unpacked() const;

  /// The rows.
  std::int64_t size() const { return row_starts_.empty() ? example_count() : std::ssize(row_starts_) - 1; }
  /// A row holds the examples from its start to that of the next. The start of row size() is example_count().
  std::int64_t row_start(std::int64_t row) const;

  std::int64_t example_count() const { return example_count_; }
  Example example(std::int64_t index) const;
  /// These three do not read the example's tokens.
  std::int64_t length(std::int64_t index) const;
  std::int64_t targets(std::int64_t index) const;
  ExampleFlags flags(std::int64_t index) const;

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

}  // namespace fp8train
