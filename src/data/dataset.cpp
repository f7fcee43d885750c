#include "data/dataset.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/check.hpp"
#include "data/hash.hpp"
#include "data/token_file.hpp"

namespace fp8train {
namespace {

using Indices = std::vector<std::int64_t>;

/// Each example's row, by best-fit decreasing.
Indices assign_rows(const Dataset& dataset, std::int64_t row_length) {
  std::map<std::int64_t, Indices, std::greater<>> examples_by_length;
  for (std::int64_t index = 0; index < dataset.example_count(); ++index)
    examples_by_length[dataset.length(index)].push_back(index);

  Indices row_of(dataset.example_count());
  std::map<std::int64_t, Indices> rows_by_room;
  std::int64_t rows = 0;
  for (const auto& [length, examples] : examples_by_length) {
    if (length > row_length) fail<UsageError>("pack: {} tokens do not fit a row of {}", length, row_length);
    for (const std::int64_t example : examples) {
      auto fit = rows_by_room.lower_bound(length);
      if (fit == rows_by_room.end()) fit = rows_by_room.emplace(row_length, Indices{rows++}).first;
      const std::int64_t room = fit->first - length;
      row_of[example] = fit->second.back();
      fit->second.pop_back();
      if (fit->second.empty()) rows_by_room.erase(fit);
      if (room > 0) rows_by_room[room].push_back(row_of[example]);
    }
  }
  return row_of;
}

/// Otherwise an unshuffled run would meet the longest examples first. Returns the number of rows.
std::int64_t number_by_first_example(Indices& row_of) {
  constexpr std::int64_t kNotSeen = -1;
  Indices numbers(*std::ranges::max_element(row_of) + 1, kNotSeen);
  std::int64_t rows = 0;
  for (std::int64_t& row : row_of) {
    if (numbers[row] == kNotSeen) numbers[row] = rows++;
    row = numbers[row];
  }
  return rows;
}

}  // namespace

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
  std::vector<std::pair<std::int64_t, std::int64_t>> by_round;
  for (const std::int64_t place : places) {
    const bool repeats = !by_round.empty() && by_round.back().second == place;
    by_round.emplace_back(repeats ? by_round.back().first + 1 : 0, place);
  }
  std::ranges::sort(by_round);
  std::ranges::transform(by_round, places.begin(), [](const auto& entry) { return entry.second; });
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
std::size_t Dataset::part(std::int64_t index) const { return file_->part(place_of(index)); }

std::int64_t Dataset::place_of(std::int64_t index) const {
  if (index < 0 || index >= example_count_)
    fail<UsageError>("Dataset: there is no example {} among {}", index, example_count_);
  return places_.empty() ? index : places_[index];
}

Dataset pack(const Dataset& dataset, std::int64_t row_length) {
  Indices row_of = assign_rows(dataset, row_length);
  Indices row_starts(number_by_first_example(row_of) + 1);
  for (const std::int64_t row : row_of) ++row_starts[row + 1];
  std::partial_sum(row_starts.begin(), row_starts.end(), row_starts.begin());

  Indices examples(row_of.size());
  Indices next_place = row_starts;
  for (std::int64_t example = 0; example < std::ssize(row_of); ++example)
    examples[next_place[row_of[example]]++] = example;
  return dataset.select(std::move(examples), std::move(row_starts));
}

double packing_efficiency(const Dataset& dataset, std::int64_t row_length) {
  return static_cast<double>(dataset.tokens()) / static_cast<double>(dataset.size() * row_length);
}

Batch collate(const Dataset& dataset, const Selection& selection, const Selection& step) {
  Batch batch{.first_example = selection.first_example};
  for (std::int64_t earlier = 0; earlier < std::min(selection.first_example, std::ssize(step.examples)); ++earlier) {
    const std::int64_t row = step.examples[earlier];
    *batch.first_example += dataset.row_start(row + 1) - dataset.row_start(row) - 1;
  }
  for (const std::int64_t row : selection.examples) {
    for (std::int64_t index = dataset.row_start(row); index < dataset.row_start(row + 1); ++index) {
      const Example example = dataset.example(index);
      batch.input_ids.insert(batch.input_ids.end(), example.input_ids.begin(), example.input_ids.end());
      batch.labels.insert(batch.labels.end(), example.labels.begin(), example.labels.end());
      batch.lengths.push_back(static_cast<std::int32_t>(example.input_ids.size()));
    }
  }
  return batch;
}

namespace {

template <class OfExample>
std::int64_t sum_over_examples(const Dataset& dataset, const Selection& selection, const OfExample& of_example) {
  std::int64_t sum = 0;
  for (const std::int64_t row : selection.examples) {
    for (std::int64_t index = dataset.row_start(row); index < dataset.row_start(row + 1); ++index)
      sum += of_example(index);
  }
  return sum;
}

}  // namespace

std::int64_t count_tokens(const Dataset& dataset, const Selection& selection) {
  return sum_over_examples(dataset, selection, [&](std::int64_t index) { return dataset.length(index); });
}

std::int64_t count_targets(const Dataset& dataset, const Selection& selection) {
  return sum_over_examples(dataset, selection, [&](std::int64_t index) { return dataset.targets(index); });
}

}  // namespace fp8train
