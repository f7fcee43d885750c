#include "hub/data_layout.hpp"

#include <algorithm>

#include "io/glob.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

using FileNames = std::vector<std::string>;

SplitFiles split_of(FileNames files, const std::string& split, const std::string& card = "",
                    const std::optional<std::string>& config = {}) {
  std::ranges::sort(files);
  return DataLayout("acme/chats", card, std::move(files), config).files_of(split);
}

TEST_CASE("a glob's wildcards stay within a name and pass over hidden ones") {
  CHECK(matches_glob("data/train-*", "data/train-0.json"));
  CHECK(matches_glob("./data/[a-c]?.json", "data/b1.json"));
  CHECK(matches_glob("**/a.json", "a.json"));
  CHECK(matches_glob("**/b/**", "a/b/c/b/d.json"));
  CHECK(matches_glob("__a/.b", "__a/.b"));
  CHECK_FALSE(matches_glob("*.json", "data/a.json"));
  CHECK_FALSE(matches_glob("data/**", "data"));
  CHECK_FALSE(matches_glob("", "a"));
  for (const char* hidden : {".a.json", ".git/a.json", "__MACOSX/a.json"}) CHECK_FALSE(matches_glob("**", hidden));
}

TEST_CASE("without a card the names of files decide the splits") {
  const FileNames shards = {"data/train_sft-00001-of-00002-b.parquet", "data/train_sft-00000-of-00002-a.parquet",
                            "data/test-00000-of-00001.parquet", "train.csv"};
  CHECK(split_of(shards, "train_sft").files == FileNames{shards[1], shards[0]});
  CHECK_THROWS_WITH(split_of(shards, "train"), mentions("no split 'train'; choose one of: test, train_sft"));

  const FileNames folders = {"en/train/a.json", "en/train/test.json", "dev-1/a.json", "train.json"};
  CHECK(split_of(folders, "train").files == FileNames{"en/train/a.json", "en/train/test.json"});
  CHECK(split_of(folders, "validation").files == FileNames{"dev-1/a.json"});

  const FileNames words = {"my_train.jsonl.gz", "pretrain.jsonl", "eval1.jsonl", "contest.jsonl"};
  CHECK(split_of(words, "train").files == FileNames{"my_train.jsonl.gz"});
  CHECK(split_of(words, "test").files == FileNames{"eval1.jsonl"});

  const FileNames plain = {"README.md", ".gitattributes", "dataset_infos.json", "a.jsonl", "b/c.json", "notes.txt"};
  CHECK(split_of(plain, "train").files == FileNames{"a.jsonl", "b/c.json"});
}

TEST_CASE("a card's configs decide the splits") {
  const std::string card = R"(---
license: mit
configs:
- config_name: one
  data_files: "b*.csv"
- config_name: listed
  default: true
  data_files:
  - split: train
    path: [b.csv, a.csv]
  - split: held
    path: de/*
- config_name: folder
  data_dir: de
---
# Chats
)";
  const FileNames files = {"a.csv", "b.csv", "de/test.csv", "de/train.csv", "chats.py"};
  CHECK(split_of(files, "train", card).files == FileNames{"b.csv", "a.csv"});
  CHECK(split_of(files, "held", card).files == FileNames{"de/test.csv", "de/train.csv"});
  CHECK(split_of(files, "train", card, "one").files == FileNames{"b.csv"});
  CHECK(split_of(files, "test", card, "folder").files == FileNames{"de/test.csv"});
  CHECK_THROWS_WITH(split_of(files, "train", card, "two"), mentions("dataset_config to one of: one, listed, folder"));
}

TEST_CASE("a data set whose files cannot be told is refused") {
  const FileNames files = {"a/train.csv", "b/train.csv"};
  CHECK_THROWS_WITH(split_of(files, "train", "---\r\nconfigs: [{config_name: a}, {config_name: b}]\r\n---\r\n"),
                    mentions("no single default config; set dataset_config to one of: a, b"));
  CHECK_THROWS_WITH(split_of(files, "train", "---\nconfigs: [{data_files: [{split: a}]}]\n---"),
                    mentions("cannot read the configs in README.md"));
  CHECK_THROWS_WITH(split_of(files, "train", "", "c"), mentions("has no config 'c'"));
  CHECK(split_of(files, "train", "", "b").files == FileNames{"b/train.csv"});
  CHECK_THROWS_WITH(split_of({"chats.py", "raw.json"}, "train"), mentions("Python script, chats.py"));
}

TEST_CASE("the numbers of shards and a card's plain names show what is missing") {
  CHECK(split_of({"a-00000-of-00003.csv", "a-00002-of-00003.csv"}, "train").missing == FileNames{"a-00001-of-00003"});
  const SplitFiles from_one = split_of({"a-00001-of-00002.csv", "a-00002-of-00002.csv"}, "train");
  CHECK(from_one.missing.empty());
  CHECK(from_one.can_tell_missing);
  CHECK(split_of({"a.csv"}, "train", "---\nconfigs: [{data_files: [a.csv, b.csv]}]\n---").missing ==
        FileNames{"b.csv"});
  CHECK_FALSE(split_of({"a.csv"}, "train").can_tell_missing);
}

TEST_CASE("files that a card names are read whatever their type, and those left out are listed") {
  const FileNames files = {"a.csv", "b.jsonl", "c.jsonl", "d.md", "e.parquet"};
  const SplitFiles named =
      split_of(files, "train", "---\nconfigs: [{data_files: [a.csv, '*.jsonl', d.md, '*.parquet']}]\n---");
  CHECK(named.files == FileNames{"a.csv", "b.jsonl", "c.jsonl", "e.parquet"});
  CHECK(named.left_out == FileNames{"d.md"});
  CHECK(split_of(files, "train").left_out == FileNames{"a.csv", "d.md", "e.parquet"});
  CHECK(split_of({"README.md", "more.csv", "test.csv", "train.csv"}, "train").left_out == FileNames{"more.csv"});
}

TEST_CASE("splits with capitals in their names are kept apart") {
  CHECK(split_of({"Train.jsonl", "Test.jsonl"}, "train").files == FileNames{"Train.jsonl"});
  CHECK(split_of({"TRAIN/a.csv", "Dev/a.csv"}, "validation").files == FileNames{"Dev/a.csv"});
  CHECK(split_of({"Train.jsonl", "more.jsonl"}, "train").files.size() == 2);
}

}  // namespace
}  // namespace fp8train
