#include "data/mix.hpp"

#include <fmt/core.h>

#include <map>

#include "data/split.hpp"
#include "data/support.hpp"
#include "data/token_file.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::test {
namespace {

using Weights = std::vector<double>;

/// Each row has two examples: its id and 0, then its id and 1. Part p has the ids from 100 p on.
Dataset parts_of_pairs(const std::vector<int>& rows_in_part) {
  const TempDir folder;
  data::TokenFileWriter writer(folder.path() / "a", 1000);
  std::int64_t count = 0;
  for (int part = 0; part < std::ssize(rows_in_part); ++part) {
    if (part > 0) writer.start_part();
    for (int example = 0; example < 2 * rows_in_part[part]; ++example, ++count) {
      const Ids ids = {100 * part + example / 2, example % 2};
      writer.add({ids, ids}, {.continues_row = example % 2 == 1});
    }
  }
  writer.commit({.counts = {.read = count, .used = count}}, {});
  return Dataset(data::TokenFile::open(folder.path() / "a"));
}

/// How often each row comes. Fails the test if a pair is torn.
std::map<TokenId, int> count_pairs(const Dataset& dataset) {
  std::map<TokenId, int> counts;
  const Examples examples = examples_of(dataset);
  for (std::size_t index = 0; index < examples.size(); index += 2) {
    const TokenId id = examples[index].input_ids[0];
    REQUIRE(examples[index].input_ids == Ids{id, 0});
    REQUIRE(examples.at(index + 1).input_ids == Ids{id, 1});
    ++counts[id];
  }
  return counts;
}

TEST_CASE("weights repeat and thin out the rows of each part and keep a row's examples together") {
  const Dataset all = parts_of_pairs({20, 0, 8, 3, 2});
  const Weights weights = {0.25, 5, 2.5, 0.01, 1};
  const Dataset mixed = mix(all, weights, 1);

  std::map<std::pair<int, int>, int> rows_by_part_and_count;
  for (const auto& [id, count] : count_pairs(mixed)) ++rows_by_part_and_count[{id / 100, count}];
  CHECK(rows_by_part_and_count ==
        std::map<std::pair<int, int>, int>{{{0, 1}, 5}, {{2, 2}, 4}, {{2, 3}, 4}, {{3, 1}, 1}, {{4, 1}, 2}});

  CHECK(mix(all, weights, 1).fingerprint() == mixed.fingerprint());
  CHECK(count_pairs(mix(all, weights, 2)) != count_pairs(mixed));
  CHECK(examples_of(pack(mixed, 7).unpacked()) == examples_of(mixed));
}

TEST_CASE("weights bring back no example that was held out") {
  const Datasets sets = hold_out({.examples = parts_of_pairs({10, 10})}, 0.3, 1);
  const std::map<TokenId, int> trained = count_pairs(mix(sets.train.examples, Weights{3, 2}, 1));
  CHECK(trained.size() == 14);
  for (const auto& [id, count] : trained) CHECK(count == (id < 100 ? 3 : 2));
  for (const auto& held : count_pairs(sets.validation->examples)) CHECK_FALSE(trained.contains(held.first));
}

TEST_CASE("joined rows stay within their part, also in the token cache") {
  const TempDir folder;
  const std::vector files = {folder.write("a", numbered_rows({3})), folder.write("b", numbered_rows({3})),
                             folder.write("c", numbered_rows({6}))};
  DatasetOptions options = data_options();
  options.join_rows = true;
  options.max_length = 4;
  options.cache = folder.path() / "cache";
  const auto parts_and_lengths = [&] {
    const Dataset pieces = load_dataset(files, options).examples;
    std::string text;
    for (std::int64_t index = 0; index < pieces.size(); ++index)
      text += fmt::format("{}:{} ", pieces.part(index), pieces.length(index));
    return text;
  };
  CHECK(parts_and_lengths() == "0:4 0:4 0:4 ");
  options.part_starts = {0, 2};
  CHECK(parts_and_lengths() == "0:4 0:2 1:4 1:2 ");
}

TEST_CASE("many shards with one kind of warning give few lines") {
  const TempDir folder;
  std::vector files(10, folder.write("a.jsonl", R"({"text": "a", "id": 1})"));
  files.push_back(folder.write("b.jsonl", R"({"text": " "})"));
  std::vector<std::string> warnings;
  DatasetOptions options = data_options();
  options.on_warning = [&](const std::string& warning) { warnings.push_back(warning); };
  load_dataset(files, options);
  REQUIRE(warnings.size() == 5);
  CHECK_THAT(warnings[3], mentions("b.jsonl:1: a blank answer"));
  CHECK_THAT(warnings[4], mentions("7 more of the files"));
}

}  // namespace
}  // namespace fp8train::test
