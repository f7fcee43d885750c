// Checkpoints that pass between jobs of different sizes, and jobs that lose a rank as they save.
#include <cstdlib>

#include "engine/checkpoint/checkpoint.hpp"
#include "engine/checkpoint/runs.hpp"
#include "engine/checkpoint/system_calls.hpp"
#include "io/staged_folder.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

/// Runs job.cpp, and returns whether it succeeded.
bool launch(int ranks, const fs::path& folder, const std::vector<int>& numbers) {
  std::string command;
  for (const std::string& word : mpirun(ranks)) command += "'" + word + "' ";
  command += "'" FP8TRAIN_CHECKPOINT_JOB "' '" + folder.string() + "'";
  for (const int number : numbers) command += " " + std::to_string(number);
  return std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor): every word is quoted.
}

TEST_CASE("what 4 ranks save at stage 3 is what 3 ranks load at stage 1 and what one loads") {
  if (!has_mpirun()) SKIP_TEST("needs Open MPI");
  const TempDir dir;
  const fs::path folder = dir.path() / "checkpoint";
  Run alone;

  REQUIRE(launch(4, folder, {3, 9}));
  REQUIRE(names_in(folder).contains("state-rank-00003.safetensors"));
  const Attachments of_four = alone.engine.load(folder);
  CHECK(alone.engine.steps() == 9);
  CHECK((alone.weight_bytes() == of_four.at("weights")));
  const std::string state = alone.fingerprint(dir.path() / "alone");

  REQUIRE(launch(3, folder, {1, 9}));
  REQUIRE_FALSE(names_in(folder).contains("state-rank-00003.safetensors"));
  CHECK((alone.engine.load(folder) == of_four));
  CHECK(alone.fingerprint(dir.path() / "alone") == state);
}

TEST_CASE("a job that loses a rank as it saves ends and leaves a complete checkpoint") {
  if (!has_mpirun()) SKIP_TEST("needs Open MPI");
  struct Kill {
    int rank;
    SystemCall::Kind call;
    int surviving_steps;
  };
  const Kill kill = GENERATE(Kill{1, SystemCall::Write, 1}, Kill{1, SystemCall::Rename, 1},
                             Kill{0, SystemCall::Exchange, 1}, Kill{0, SystemCall::Remove, 2});
  CAPTURE(kill.rank, kill.call);
  const TempDir dir;
  const fs::path folder = dir.path() / "checkpoint";
  Run alone;
  alone.train_to(1);
  alone.engine.save(folder, {{"weights", alone.weight_bytes()}});

  REQUIRE_FALSE(launch(2, folder, {2, 2, kill.rank, kill.call}));
  const Attachments attachments = alone.engine.load(folder);
  CHECK(alone.engine.steps() == kill.surviving_steps);
  CHECK((alone.weight_bytes() == attachments.at("weights")));
  CHECK(names_in(dir.path()).size() == 2);
  clear_staging_leftovers(dir.path());
  CHECK(names_in(dir.path()) == Names{"checkpoint"});
}

}  // namespace
}  // namespace fp8train::test
