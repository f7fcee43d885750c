// The program with a data set on a hub on this machine.
#include "hub/data_hub.hpp"
#include "support/catch.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

struct JobOnHubData : Job, DataHub {
  JobOnHubData() { publish("c1", {{"train.jsonl", token_rows(10)}, {"test.jsonl", token_rows(3)}}); }

  Outcome run_with(const std::string& command, const std::string& keys) const {
    return run(
        split(command + " --config job.yaml --train_file [] --dataset_name acme/chats " + keys),
        {"HF_HUB_OFFLINE=", "no_proxy=*", "HF_ENDPOINT=" + hub.url(), "HF_HUB_CACHE=" + (path() / "hub").string()});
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

TEST_CASE_METHOD(JobOnHubData, "a run does not resume on a data set that has changed") {
  const std::string keys = "--save_steps 1 --resume_from_checkpoint true --lr_scheduler_type constant --max_steps ";
  succeeded(run_with("", keys + "2"));
  publish("c2", {{"train.jsonl", token_rows(9)}});
  CHECK_THAT(run_with("", keys + "3").err, mentions("dataset_name gives other examples"));
  CHECK_THAT(succeeded(run_with("", keys + "3 --dataset_revision c1")).err, mentions("checkpoint-2"));
}

}  // namespace
}  // namespace fp8train::test
