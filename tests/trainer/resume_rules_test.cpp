// What a run does with each state of output_dir. No folder is involved.
#include "support/catch.hpp"
#include "trainer/resume.hpp"
#include "trainer/support.hpp"

namespace fp8train::trainer {
namespace {

/// A run of 10 steps, and checkpoints of it or of others.
struct Rules {
  using Condition = FoundCheckpoint::Condition;

  static RunConfig config(const std::string& words) { return config::read_config(std::nullopt, test::split(words)); }

  static RunIdentity identity(const std::string& words) {
    return {.config = config::to_yaml(config(words)), .model_keys = "{}", .global_batch_size = 8};
  }

  static FoundCheckpoint saved(std::int64_t step, Condition condition = Condition::Intact,
                               const std::string& words = "") {
    return {.folder = "checkpoint-" + std::to_string(step),
            .condition = condition,
            .problem = "a problem",
            .run = {.identity = identity(words), .progress = {.step = step}}};
  }

  static std::string outcome(const FolderState& folder, const std::string& words) {
    const Decision decision = decide_start(folder, config(words), identity(words), 10);
    switch (decision.action) {
      case Decision::Action::Begin:
        return "begin";
      case Decision::Action::Resume:
        return decision.checkpoint;
      case Decision::Action::AlreadyFinished:
        return "finished";
      default:
        return "refuse";
    }
  }
};

TEST_CASE("each state of output_dir has its outcome with and without overwrite_output_dir") {
  using enum FoundCheckpoint::Condition;
  const auto saved = [](auto... arguments) { return Rules::saved(arguments...); };
  const auto finished_at = [&](std::int64_t step, FoundCheckpoint checkpoint) {
    return FolderState{
        .checkpoints = {std::move(checkpoint)}, .finished = RunProgress{.step = step}, .holds_model = true};
  };
  FolderState in_place = finished_at(10, saved(10));
  in_place.holds_source_model = in_place.checkpoints.front().began_from_output_dir = true;

  const std::vector<std::tuple<std::string, FolderState, std::string, std::string>> cases = {
      {"empty", {}, "begin", "begin"},
      {"this run's", {.checkpoints = {saved(4), saved(2)}}, "checkpoint-4", "checkpoint-4"},
      {"damaged and older", {.checkpoints = {saved(4, Damaged), saved(2)}}, "checkpoint-2", "checkpoint-2"},
      {"only damaged", {.checkpoints = {saved(4, Damaged)}}, "refuse", "begin"},
      {"another run's", {.checkpoints = {saved(4, Intact, "--seed 7"), saved(2)}}, "refuse", "begin"},
      {"unreadable", {.checkpoints = {saved(4, Unusable), saved(2)}}, "refuse", "refuse"},
      {"finished", finished_at(10, saved(10)), "finished", "begin"},
      {"finished and shorter", finished_at(6, saved(6)), "checkpoint-6", "begin"},
      {"finished and longer", finished_at(12, saved(8)), "refuse", "begin"},
      {"finished in place", in_place, "finished", "finished"},
      {"a model alone", {.holds_model = true}, "refuse", "begin"},
      {"a tokenizer alone", {.model_file = "tokenizer.json"}, "refuse", "begin"},
  };
  for (const auto& [name, folder, by_default, with_overwrite] : cases) {
    INFO(name);
    CHECK(Rules::outcome(folder, "") == by_default);
    CHECK(Rules::outcome(folder, "--overwrite_output_dir") == with_overwrite);
  }
}

TEST_CASE("an upgrade alone never costs a checkpoint") {
  FoundCheckpoint old = Rules::saved(4);
  old.run.identity.data_rules = 1;
  CHECK(Rules::outcome({.checkpoints = {old}}, "") == "checkpoint-4");
  CHECK(Rules::outcome({.checkpoints = {old}}, "--overwrite_output_dir --lr_scheduler_type constant") == "refuse");

  old.run.identity.data_fingerprint = "of other rules";
  CHECK(Rules::outcome({.checkpoints = {old}}, "--overwrite_output_dir") == "refuse");
  CHECK(Rules::outcome({.checkpoints = {old}, .named = old}, "") == "checkpoint-4");
  old.run.identity.data_rules = kDataRules;
  CHECK(Rules::outcome({.checkpoints = {old}, .named = old}, "") == "refuse");
}

TEST_CASE("a finished run is not what a run with another save_dtype asks for") {
  const FolderState folder = {
      .checkpoints = {Rules::saved(10, FoundCheckpoint::Condition::Intact, "--save_dtype fp32")},
      .finished = RunProgress{.step = 10},
      .holds_model = true};
  CHECK(Rules::outcome(folder, "--save_dtype fp32") == "finished");
  CHECK(Rules::outcome(folder, "--save_dtype bf16") == "refuse");
}

TEST_CASE("a checkpoint that fails to load leads to the next decision") {
  FolderState folder = {.checkpoints = {Rules::saved(4), Rules::saved(2)}};
  folder.rule_out("checkpoint-4", FoundCheckpoint::Condition::Damaged, "a flipped bit");
  const Decision decision = decide_start(folder, Rules::config(""), Rules::identity(""), 10);
  CHECK(decision.start.steps_in_folder == 2);
  CHECK(decision.warnings == test::Words{"a flipped bit"});
}

}  // namespace
}  // namespace fp8train::trainer
