// The program with a data set on a hub on this machine.
#include "hub/data_hub.hpp"
#include "support/catch.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

struct JobOnHubData : Job, DataHub {
  JobOnHubData() { publish("c1", {{"train.jsonl", token_rows(10)}, {"test.jsonl", token_rows(3)}}); }

  Outcome run_with(const std::string& command, const std::string& keys, const std::string& offline = "") const {
    return run(split(command + " --config job.yaml --train_file [] --dataset_name acme/chats " + keys),
               {"HF_HUB_OFFLINE=" + offline, "no_proxy=*", "HF_ENDPOINT=" + hub.url(),
                "HF_HUB_CACHE=" + (path() / "hub").string()});
  }
};

TEST_CASE_METHOD(JobOnHubData, "a hub data set trains as its files do") {
  CHECK_THAT(run_with("", "--dataset_test_split dev").err,
             mentions("dataset_test_split") && mentions("choose one of: train, test"));
  CHECK_THAT(run_with("eval", "").err, mentions("dataset_test_split is not set"));
  CHECK(storage.take_requests().empty());

  succeeded(run_with("", "--dataset_test_split test"));
  const std::string from_hub = weights();
  const Series losses = series("eval_loss", "eval_loss");
  REQUIRE_FALSE(losses.empty());
  write("test.jsonl", token_rows(3));
  succeeded(train(split("--validation_file test.jsonl --overwrite_output_dir true")));
  CHECK(weights() == from_hub);
  CHECK(series("eval_loss", "eval_loss") == losses);
}

TEST_CASE_METHOD(JobOnHubData, "a run resumes on the commit of the data set that it began with") {
  const std::string keys = "--save_steps 1 --resume_from_checkpoint true --lr_scheduler_type constant --max_steps ";
  succeeded(run_with("", keys + "2"));
  publish("c2", {{"train.jsonl", token_rows(9)}});
  CHECK_THAT(succeeded(run_with("", keys + "3")).err, mentions("at commit c1") && mentions("checkpoint-2"));
  CHECK_THAT(run_with("", keys + "4 --dataset_revision c2").err, mentions("other examples than it did at commit c1"));
  CHECK_THAT(succeeded(run_with("", keys + "1 --output_dir new")).err, mentions("at commit c2"));
}

TEST_CASE_METHOD(JobOnHubData, "an evaluation on a newer commit leaves offline training its complete one") {
  const std::string keys = "--dataset_test_split test --max_steps 1 ";
  succeeded(run_with("", keys));
  const Files newer = {{"train.jsonl", token_rows(9)}, {"test.jsonl", token_rows(2)}};
  publish("c2", newer);
  CHECK_THAT(succeeded(run_with("eval", keys + "--model_name_or_path out")).err, mentions("at commit c2"));
  CHECK_THAT(succeeded(run_with("", keys + "--output_dir a", "1")).err, mentions("at commit c1"));
  succeeded(run_with("", keys + "--output_dir b"));
  CHECK_THAT(succeeded(run_with("", keys + "--output_dir c", "1")).err, mentions("at commit c2"));
}

TEST_CASE_METHOD(JobOnHubData, "a hub data set's files that are left out or of another split are warned of") {
  publish("c2", {{"a.jsonl", token_rows(9)}, {"Test.jsonl", token_rows(2)}, {"b.csv", "text\na"}});
  CHECK_THAT(succeeded(run_with("", "--max_steps 1")).err, mentions("such as b.csv") && mentions("different splits"));
}

}  // namespace
}  // namespace fp8train::test
