#include "data/dataset.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "data/hash.hpp"
#include "data/token_file.hpp"

namespace fp8train {

Dataset::Dataset(std::shared_ptr<const data::TokenFile> file) : Dataset(std::move(file), {}, {}) {}

Dataset::Dataset(std::shared_ptr<const data::TokenFile> file, std::vector<std::int64_t> places,
                 std::vector<std::int64_t> row_starts)
    : file_(std::move(file)),
      places_(std::move(places)),
      row_starts_(std::move(row_starts)),
      example_count_(places_.empty() ? std::ssize(file_->entries()) : std::ssize(places_)),
      fingerprint_(data::hash_after(data::hash_after(file_->fingerprint(), places_), row_starts_)) {
  for (std::int64_t index = 0; index < example_count_; ++index) tokens_ += length(index);
}

Dataset Dataset::select(std::vector<std::int64_t> examples, std::vector<std::int64_t> row_starts) const {
  if (examples.empty()) fail<UsageError>("Dataset::select: there must be an example");
  for (std::int64_t& example : examples) example = place_of(example);
  return {file_, std::move(examples), std::move(row_starts)};
}

Dataset Dataset::unpacked() const {
  std::vector<std::int64_t> places = places_;
  std::ranges::sort(places);
  return {file_, std::move(places), {}};
}

std::int64_t Dataset::row_start(std::int64_t row) const {
  if (row < 0 || row > size()) fail<UsageError>("Dataset: there is no row {} among {}", row, size());
  return row_starts_.empty() ? row : row_starts_[row];
}

Example Dataset::example(std::int64_t index) const { return file_->example(place_of(index)); }
std::int64_t Dataset::length(std::int64_t index) const { return file_->entries()[place_of(index)].length; }
std::int64_t Dataset::targets(std::int64_t index) const { return file_->entries()[place_of(index)].targets; }
ExampleFlags Dataset::flags(std::int64_t index) const { return file_->flags(place_of(index)); }

std::int64_t Dataset::place_of(std::int64_t index) const {
  if (index < 0 || index >= example_count_)
    fail<UsageError>("Dataset: there is no example {} among {}", index, example_count_);
  return places_.empty() ? index : places_[index];
}

}  // namespace fp8train
