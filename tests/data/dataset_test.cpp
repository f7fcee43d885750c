// The token cache, and the views of it that training uses.
#include <chrono>
#include <future>
#include <random>
#include <set>

#include "data/dataset.hpp"
#include "data/split.hpp"
#include "data/support.hpp"
#include "data/token_cache.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

LoadedDataset load_numbered(const std::vector<int>& lengths, int max_length = 100) {
  return load(numbered_rows(lengths), {.vocab_size = std::ssize(lengths), .max_length = max_length});
}

/// A file, a cache, and what loading has told of.
struct Cached : TempDir {
  Cached() {
    options.cache = path() / "cache";
    options.max_length = 6;
    options.tokenizer_files = {write("tokenizer.json", "1")};
    options.on_progress = [this](std::int64_t done, std::int64_t /*total*/) { passes += done == 0 ? 1 : 0; };
    options.on_warning = [this](const std::string& warning) { warnings.push_back(warning); };
  }

  LoadedDataset load() const { return load_dataset(files, options); }
  std::vector<fs::path> entries() const { return {fs::directory_iterator(options.cache), fs::directory_iterator()}; }

  std::vector<fs::path> files = {
      write("rows.csv", "Title\nprompt,completion,id\na,b,7\nlonger prompt,c\nx,long answer\n")};
  DatasetOptions options = data_options();
  int passes = 0;
  std::vector<std::string> warnings;
};

TEST_CASE("the cache gives the same examples and counts and warnings without a tokenizer") {
  Cached cached;
  const LoadedDataset first = cached.load();
  cached.options.load_tokenizer = nullptr;
  cached.options.threads = 2;
  const LoadedDataset second = cached.load();
  CHECK(cached.passes == 1);
  CHECK(examples_of(second) == examples_of(first));
  CHECK(second.examples.fingerprint() == first.examples.fingerprint());
  CHECK(second.counts == ExampleCounts{.read = 3, .used = 2, .dropped = 1, .truncated = 1});
  CHECK(second.used_plain_text);
  REQUIRE(cached.warnings.size() == 4);
  CHECK(cached.warnings[0] == cached.warnings[2]);
  CHECK_THAT(cached.warnings[3], mentions(R"(not used: "id")"));
  CHECK(cached.entries().size() == 1);
}

TEST_CASE("whatever can change the tokens is tokenized afresh") {
  Cached cached;
  const std::vector<std::function<void()>> changes = {
      [] {},
      [&] {  // Neither the size nor the time tells.
        const auto time = fs::last_write_time(cached.files[0]);
        fs::last_write_time(cached.write("rows.csv", "t" + read_file(cached.files[0]).substr(1)), time);
      },
      [&] { cached.write("tokenizer.json", "2"); },
      [&] { cached.options.max_length = 100; },
      [&] { ++cached.options.vocab_size; },
      [&] { cached.options.join_rows = true; },
      [&] { cached.files.push_back(cached.write("chat.jsonl", R"({"question": "q", "answer": "a"})")); },
      [&] {
        cached.options.load_chat_template = [] { return ChatTemplate::built_in(data_options().load_tokenizer()); };
      },
      [&] {
        cached.options.load_chat_template = [] {
          return ChatTemplate::built_in(data_options().load_tokenizer()).with_variables(R"({"eos_token": "<end>"})");
        };
      },
      [&] { cached.files.pop_back(), cached.options.prompt_column = "completion"; },
      [&] { cached.options.completion_column = "prompt"; }};
  for (int done = 0; const auto& change : changes) {
    change();
    cached.load();
    cached.load();
    CHECK(cached.passes == ++done);
  }
}

TEST_CASE("a damaged cache file is replaced") {
  Cached cached;
  const Examples expected = examples_of(cached.load());
  const fs::path entry = cached.entries().at(0);
  const std::string complete = read_file(entry);
  std::vector<std::string> damaged = {"", complete.substr(0, complete.size() - 1), complete + "x"};
  for (std::size_t at = 0; at < complete.size(); at += 23) damaged.emplace_back(complete)[at] ^= 1;
  for (const std::string& bytes : damaged) {
    write_file(entry, bytes);
    CHECK(examples_of(cached.load()) == expected);
  }
  CHECK(cached.passes == 1 + std::ssize(damaged));
}

TEST_CASE("of two loads at once the second waits for the first") {
  Cached cached;
  DatasetOptions waiting = data_options();
  std::promise<void> is_waiting;
  std::future<LoadedDataset> second;
  cached.options.on_progress = [&](std::int64_t done, std::int64_t /*total*/) {
    if (done > 0) return;
    waiting = cached.options;
    waiting.load_tokenizer = nullptr;  // It would fail if it had to do the work.
    waiting.on_progress = [](std::int64_t, std::int64_t) {};
    waiting.on_warning = [](const std::string&) {};
    waiting.on_info = [&](const std::string&) { is_waiting.set_value(); };
    second = std::async(std::launch::async, [&] { return load_dataset(cached.files, waiting); });
    CHECK(is_waiting.get_future().wait_for(std::chrono::seconds(60)) == std::future_status::ready);
  };
  const LoadedDataset first = cached.load();
  CHECK(examples_of(second.get()) == examples_of(first));
}

TEST_CASE("a cache that cannot be written costs only a warning") {
  Cached cached;
  const Examples expected = examples_of(cached.load());
  cached.options.cache = cached.files[0] / "inside a file";
  CHECK(examples_of(cached.load()) == expected);
  CHECK_THAT(cached.warnings.at(2), mentions("FP8TRAIN_CACHE"));
}

TEST_CASE("a file that changes while it is read leaves no tokens") {
  Cached cached;
  cached.options.on_progress = [&](std::int64_t done, std::int64_t /*total*/) {
    if (done == 0) cached.write("rows.csv", "text\nother");
  };
  CHECK_THROWS_WITH(cached.load(), mentions("rows.csv: the file changed"));
  for (const fs::path& entry : cached.entries()) CHECK(entry.extension() == ".lock");
}

TEST_CASE("old token files are removed unless they are in use") {
  Cached cached;
  const LoadedDataset in_use = cached.load();
  std::set<fs::path> kept = {cached.entries().at(0), cached.write("cache/stats.txt", "x")};
  const std::vector removed = {cached.write("cache/1.tokens", "x"), cached.write("cache/.2.tokens.0.incomplete", "x")};
  for (const fs::path& entry : cached.entries())
    fs::last_write_time(entry, fs::file_time_type::clock::now() - std::chrono::days(data::kCacheDays + 1));
  kept.insert(cached.write("cache/3.tokens", "x"));

  ++cached.options.max_length;
  cached.load();
  for (const fs::path& entry : kept) CHECK(fs::exists(entry));
  for (const fs::path& entry : removed) CHECK_FALSE(fs::exists(entry));
}

TEST_CASE("a token file keeps any ids and labels in few bytes") {
  const auto [vocab_size, id_size] = GENERATE(table<TokenId, int>({{65535, 2}, {65536, 3}, {INT32_MAX, 4}}));
  std::mt19937 random(2);
  Examples examples(300);  // More than one chunk of the checksum.
  std::size_t stored_ids = 0;
  for (int form = 0; Example & example : examples) {
    example.input_ids.assign(1500 + random() % 9, vocab_size - 1);
    for (std::size_t i = 1; i < 9; ++i) example.input_ids[i] = static_cast<TokenId>(random() % vocab_size);
    example.labels = example.input_ids;
    form = (form + 1) % 3;
    if (form > 0) example.labels[random() % 9] = example.labels.back() = kNo;
    if (form > 1) example.labels[9] = 0;
    stored_ids += example.input_ids.size() * (form > 1 ? 2 : 1);
  }
  const TempDir folder;
  data::TokenFileWriter writer(folder.path() / "a", vocab_size);
  for (const Example& example : examples) writer.add(example, {});
  writer.commit({.counts = {.read = 300, .used = 300}}, {});
  CHECK((examples_of(Dataset(data::TokenFile::open(folder.path() / "a"))) == examples));
  CHECK(fs::file_size(folder.path() / "a") < stored_ids * id_size + stored_ids / 8);
}

TEST_CASE("a fingerprint follows the tokens and labels and rows and not how they are stored") {
  const auto fingerprint = [](const std::string& rows, std::int64_t vocab_size = 10) {
    return load(rows, {.vocab_size = vocab_size, .max_length = 9}).examples.fingerprint();
  };
  const std::string rows = R"({"input_ids": [1, 2, 3, 4]})";
  CHECK(fingerprint(rows) == fingerprint(R"([{"Input_ids": [1,2,3,4], "labels": [1,2,3,4]}])", 100'000));
  const LoadedDataset data = load_numbered({2, 2, 2, 2, 2, 2});
  const std::set distinct = {fingerprint(rows),
                             fingerprint(R"({"input_ids": [1, 2, 3, 5]})"),
                             fingerprint(R"({"input_ids": [1, 2, 3, 4], "labels": [1, -100, 3, 4]})"),
                             fingerprint(R"([{"input_ids": [1, 2]}, {"input_ids": [3, 4]}])"),
                             data.examples.fingerprint(),
                             pack(data.examples, 4).fingerprint(),
                             pack(data.examples, 6).fingerprint(),
                             hold_out(data, 0.5, 1).train.examples.fingerprint(),
                             hold_out(data, 0.5, 2).train.examples.fingerprint()};
  CHECK(distinct.size() == 9);
}

TEST_CASE("a split is seeded and has each example and each count once") {
  std::vector lengths(50, 2);
  for (int i = 0; i < 50; i += 2) lengths[i] = 4;
  lengths.push_back(1);
  const LoadedDataset all = load_numbered(lengths, 3);
  const auto [fraction, held] = GENERATE(table<double, int>({{0.001, 1}, {0.14, 7}, {0.5, 25}, {0.999, 49}}));
  const auto [train, validation] = hold_out(all, fraction, 7);
  CHECK(examples_of(hold_out(all, fraction, 7).train) == examples_of(train));

  const auto id_of = [](const Example& example) { return example.input_ids[0]; };
  Examples merged;
  std::ranges::merge(examples_of(train), examples_of(*validation), std::back_inserter(merged), {}, id_of, id_of);
  CHECK(merged == examples_of(all));
  const std::int64_t cut = validation->examples.tokens() - std::int64_t{2} * held;
  CHECK(validation->counts == ExampleCounts{.read = held, .used = held, .truncated = cut});
  CHECK(train.counts == ExampleCounts{.read = 51 - held, .used = 50 - held, .dropped = 1, .truncated = 25 - cut});
}

TEST_CASE("packing keeps every example uncut and leaves little room") {
  std::mt19937 random(3);
  std::vector<int> lengths;
  for (int row = 0; row < 200; ++row) {  // So the best packing leaves no room.
    const int first = 2 + static_cast<int>(random() % 40);
    const int second = 2 + static_cast<int>(random() % 20);
    lengths.insert(lengths.end(), {first, second, 64 - first - second});
  }
  std::ranges::shuffle(lengths, random);
  const Dataset examples = load_numbered(lengths).examples;
  const Dataset packed = pack(examples, 64);
  CHECK(packing_efficiency(packed, 64) > 0.98);
  CHECK((examples_of(packed.unpacked()) == examples_of(examples)));
  TokenId last_first = -1;
  for (std::int64_t row = 0; row < packed.size(); ++row) {
    const Batch batch = collate(packed, {.examples = {row}});
    REQUIRE(batch.input_ids.size() <= 64);
    REQUIRE(batch.input_ids[0] > std::exchange(last_first, batch.input_ids[0]));
  }
}

TEST_CASE("a batch lays examples end to end and numbers them within the step") {
  const Dataset packed = pack(load_numbered({2, 5, 3, 2, 2}).examples, 5);
  REQUIRE(packed.size() == 3);
  const Selection step = {.examples = {2, 0, 1}};
  const Batch batch = collate(packed, {.examples = {0, 1}, .first_example = 1}, step);
  CHECK(batch.input_ids == Ids{0, 0, 2, 2, 2, 1, 1, 1, 1, 1});
  CHECK(batch.labels == batch.input_ids);
  CHECK(batch.lengths == std::vector<std::int32_t>{2, 3, 5});
  CHECK(batch.first_example == 2);
  CHECK(collate(packed, {.examples = {1}, .first_example = 2}, step).first_example == 4);
  CHECK(count_targets(packed, step) == 9);
  CHECK(collate(packed, {.first_example = 8}, step).input_ids.empty());
}

}  // namespace
}  // namespace fp8train::test
