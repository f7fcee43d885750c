// Folders, globs and weights in train_file.
#include "trainer/data_files.hpp"

#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/inputs.hpp"
#include "trainer/process.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

struct DataFolder : Job {
  Recorder recorder;

  void add(const std::string& names) const {
    for (const std::string& name : split(names)) write(name, token_rows(2));
  }

  Words find(const std::string& item, const std::string& output_dir = "out") {
    const RunConfig run = config({"--train_file", path() / item, "--output_dir", path() / output_dir});
    trainer::require_files(run, trainer::Split::Train);
    Words names;
    for (const auto& file : trainer::DataFiles(run, recorder).find(trainer::Split::Train).files)
      names.push_back(file.lexically_relative(path()));
    return names;
  }
};

TEST_CASE_METHOD(DataFolder, "a folder gives its data files in order and no others") {
  add("d/b.jsonl d/a/z.csv.gz d/B.json d/.hidden.json d/.git/a.json d/README.md d/LICENSE.txt d/out/metrics.jsonl");
  add("d/saved/data-0.arrow d/saved/state.json d/saved/dataset_info.json d/saved/cache-1f.arrow");
  std::filesystem::create_directory_symlink(path() / "d", path() / "d/a/loop");
  CHECK(find("d", "d/out") == split("d/B.json d/a/z.csv.gz d/b.jsonl d/saved/data-0.arrow"));
  CHECK_THAT(recorder.log, !mentions("warning"));

  add("e/a.jsonl e/notes.txt e/make.py f/a.txt g/a.md");
  CHECK(find("e/") == split("e/a.jsonl"));
  CHECK_THAT(recorder.log, mentions("warning: train_file: left out 2 files"));
  CHECK(find("f") == split("f/a.txt"));
  CHECK_THROWS_WITH(find("g"), mentions("g/*.md"));
}

TEST_CASE_METHOD(DataFolder, "a glob gives files of any type, and a name that exists is no glob") {
  add("d[1]/a.md d[1]/README.md d[1]/sub/b.md d[1]/c[2].json");
  CHECK(find("d[1]/*.md") == split("d[1]/a.md"));
  CHECK(find("d[1]/**/*.md") == split("d[1]/a.md d[1]/sub/b.md"));
  CHECK(find("d[1]/c[2].json") == split("d[1]/c[2].json"));
  CHECK_THROWS_WITH(find("d[1]/*.csv"), mentions("train_file: no file matches"));
  CHECK_THROWS_WITH(find("rows.jsonl/*"), mentions("cannot list"));
}

TEST_CASE_METHOD(DataFolder, "a folder of several splits is refused") {
  add("d/train-0.json d/test-0.json e/all.json e/dev/a.json f/a/x.arrow f/b/x.arrow f/dataset_dict.json");
  for (const char* folder : {"d", "e", "f"}) CHECK_THROWS_WITH(find(folder), mentions("are of different splits"));
  CHECK(find("d/**/train*") == split("d/train-0.json"));
  CHECK(find("e/dev") == split("e/dev/a.json"));
  CHECK_THAT(recorder.log, !mentions("warning"));
  CHECK(find("d/**").size() == 2);
  CHECK_THAT(recorder.log, mentions("and the glob takes both"));
}

TEST_CASE_METHOD(DataFolder, "a folder does not train on the validation_file that lies in it") {
  add("d/a.json d/held.json");
  const auto trained = [&](const std::string& validation) {
    const RunConfig run = config({"--train_file", path() / "d", "--validation_file", path() / validation});
    return trainer::DataFiles(run, recorder).find(trainer::Split::Train).files;
  };
  CHECK(trained("d/h*") == std::vector{path() / "d/a.json"});
  CHECK(trained("d").size() == 2);
}

TEST_CASE_METHOD(DataFolder, "a run neither replaces a file that a folder or glob finds, nor adds one") {
  add("out/a.jsonl");
  for (const char* item : {"out", "out/*.jsonl"})
    CHECK_THAT(train({"--train_file", item}).err, mentions("would take that for data when it resumes"));

  add("out/added_tokens.json");
  create_folder(path() / "links");
  std::filesystem::create_symlink(output() / "added_tokens.json", path() / "links/a.json");
  for (const char* item : {"out/added*", "links"})
    CHECK_THAT(train({"--overwrite_output_dir", "true", "--train_file", item}).err, mentions("replace its own data"));
  CHECK(read_file(output() / "added_tokens.json") == token_rows(2));
}

TEST_CASE_METHOD(DataFolder, "weights apply to items of train_file, after the hold-out and before packing") {
  write("d/a.jsonl", R"({"input_ids": [1, 2]})");
  write("d/b.jsonl", R"({"input_ids": [1, 3]})");
  const Words files = {"--train_file", path() / "d", path() / "rows.jsonl", "--packing", "true"};
  const auto load = [&](const std::string& keys) {
    const RunConfig run = config(files + split(keys));
    return trainer::Inputs(run, recorder).datasets();
  };
  CHECK(load("--train_file_weights 3 0.5").train.examples.example_count() == 3 * 2 + 5);
  CHECK_THAT(recorder.log, mentions("rows.jsonl gives 5 examples an epoch") && mentions("packing: 11 examples"));
  CHECK(load("--train_file_weights 1 1").train.examples.fingerprint() == load("").train.examples.fingerprint());

  const Datasets doubled = load("--train_file_weights 2 2 --validation_split 0.25");
  CHECK(doubled.train.examples.example_count() == 18);
  CHECK(doubled.validation->examples.size() == 3);
}

TEST_CASE_METHOD(DataFolder, "under DPO the log of weights counts pairs") {
  write("pairs.jsonl", R"({"prompt": "a", "chosen": "b", "rejected": "c"})");
  const RunConfig run = config(Words{"--train_file", path() / "pairs.jsonl"} +
                               split("--task dpo --from_scratch false --train_file_weights 3"));
  trainer::Inputs(run, recorder).datasets();
  CHECK_THAT(recorder.log, mentions("gives 3 pairs an epoch"));
}

TEST_CASE_METHOD(DataFolder, "a program without its reader of Parquet says how to get it") {
  std::filesystem::copy_file(FP8TRAIN_PROGRAM, path() / "fp8train");
  std::filesystem::create_symlink("/bin/sh", path() / "sh");  // A Process starts through it.
  write("a.parquet", "PAR1");
  const Outcome outcome = Process(*this, split("preview --config job.yaml --train_file a.parquet"),
                                  {.environment = {"PATH=" + path().string()}, .program = path() / "fp8train"})
                              .wait();
  CHECK_THAT(outcome.err, mentions("a.parquet: Parquet and Arrow files need fp8train-arrow"));
}

}  // namespace
}  // namespace fp8train::test
