// Saves and removals that are killed, or whose disk fails, at each system call.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "engine/checkpoint/checkpoint.hpp"
#include "engine/checkpoint/runs.hpp"
#include "engine/checkpoint/system_calls.hpp"
#include "io/staged_folder.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

const Attachments kOld{{"age", "old"}};
const Attachments kNew{{"age", "new"}};

/// Runs `work` in a child process, which is killed as it makes call number `fatal`. Returns whether it got that far.
bool killed_at(int fatal, bool can_exchange, const std::function<void()>& work) {
  const pid_t child = ::fork();
  if (child == 0) {
    int calls = 0;
    const Interposer interposer([&](const SystemCall& call) {
      if (calls++ == fatal) std::raise(SIGKILL);
      return call.kind == SystemCall::Exchange && !can_exchange ? EINVAL : 0;  // As a network file system does.
    });
    try {
      work();
    } catch (...) {
      ::_exit(1);
    }
    ::_exit(0);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  REQUIRE((status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)));
  return status != 0;
}

/// An old checkpoint, and a run that is a step further.
struct KillScene {
  KillScene() {
    run.train_to(1);
    run.engine.save(original.path(), kOld);
    old_weights = run.weights();
    run.train_to(2);
  }

  /// Loads a checkpoint, which must be one of the two, and returns whether it is the new one.
  bool loads_new(const fs::path& folder) {
    const Attachments attachments = reader.engine.load(folder);
    REQUIRE(attachments == (reader.engine.steps() == 2 ? kNew : kOld));
    REQUIRE(reader.weights() == (attachments == kNew ? run.weights() : old_weights));
    return attachments == kNew;
  }

  TempDir original;
  Run run;
  Run reader;
  std::vector<float> old_weights;
};

TEST_CASE("killed at each call while keeping one checkpoint the newest loads") {
  KillScene scene;
  std::set<Names> outcomes;
  bool killed = true;
  for (int fatal = 0; killed; ++fatal) {
    CAPTURE(fatal);
    const TempDir dir;
    fs::copy(scene.original.path(), dir.path() / "1");
    killed = killed_at(fatal, true, [&] {
      scene.run.engine.save(dir.path() / "2", kNew);
      remove_checkpoint(dir.path() / "1");
    });
    clear_staging_leftovers(dir.path());
    for (const std::string& name : names_in(dir.path())) REQUIRE(scene.loads_new(dir.path() / name) == (name == "2"));
    outcomes.insert(names_in(dir.path()));
  }
  CHECK(outcomes == std::set<Names>{Names{"1"}, Names{std::string("1"), std::string("2")}, Names{"2"}});
}

TEST_CASE("killed at each call while replacing a checkpoint the old or the new one loads") {
  const bool can_exchange = GENERATE(true, false);
  KillScene scene;
  std::vector<bool> new_ones;
  int absences = 0;
  bool killed = true;
  for (int fatal = 0; killed; ++fatal) {
    CAPTURE(can_exchange, fatal);
    const TempDir dir;
    const fs::path folder = dir.path() / "last";
    fs::copy(scene.original.path(), folder);
    killed = killed_at(fatal, can_exchange, [&] { scene.run.engine.save(folder, kNew); });
    absences += fs::exists(folder) ? 0 : 1;
    REQUIRE(is_checkpoint(folder));
    new_ones.push_back(scene.loads_new(folder));
    if (killed) clear_staging_leftovers(dir.path());
    REQUIRE(names_in(dir.path()) == Names{"last"});
    REQUIRE(scene.loads_new(folder) == new_ones.back());
  }
  CHECK_FALSE(new_ones.front());
  CHECK(new_ones.back());
  CHECK(std::is_sorted(new_ones.begin(), new_ones.end()));
  CHECK(absences <= 1);
  if (!can_exchange) CHECK(absences == 1);
}

TEST_CASE("a save clears what a killed save of that name left and nothing else") {
  const TempDir dir;
  const Run run;
  REQUIRE(killed_at(3, true, [&] { run.engine.save(dir.path() / "a.b"); }));
  Names expected = names_in(dir.path());
  REQUIRE(killed_at(3, true, [&] { run.engine.save(dir.path() / "a"); }));
  REQUIRE(names_in(dir.path()).size() == 2);
  run.engine.save(dir.path() / "a");
  expected.insert("a");
  CHECK(names_in(dir.path()) == expected);
}

TEST_CASE("a disk that fails at any call is reported and costs no checkpoint") {
  KillScene scene;
  bool failed = true;
  for (int fatal = 0; failed; ++fatal) {
    CAPTURE(fatal);
    const TempDir dir;
    fs::copy(scene.original.path(), dir.path() / "last");
    std::string message;
    int calls = 0;
    try {
      const Interposer interposer([&](const SystemCall& call) {
        if (call.kind == SystemCall::Exchange) return EINVAL;
        return call.kind != SystemCall::Remove && calls++ == fatal ? ENOSPC : 0;
      });
      scene.run.engine.save(dir.path() / "last", kNew);
    } catch (const Error& error) {
      message = error.what();
    }
    failed = calls > fatal;
    if (failed) REQUIRE_THAT(message, mentions("No space left on device"));
    REQUIRE((scene.loads_new(dir.path() / "last") || failed));
    for (const std::string& name : names_in(dir.path())) REQUIRE_FALSE(name.ends_with("scrap"));
  }
}

TEST_CASE("everything is synced before a checkpoint takes its name and that before anything is removed") {
  const TempDir dir;
  const fs::path folder = fs::canonical(dir.path()) / "new/last";
  const Run run;
  std::set<fs::path> unsynced{folder.parent_path().parent_path()};
  int commits = 0;
  int removals = 0;
  const Interposer interposer([&](const SystemCall& call) {
    if (call.kind == SystemCall::Write) unsynced.insert(call.path);
    if (call.kind == SystemCall::Sync) unsynced.erase(call.path);
    if (call.path == folder || call.kind == SystemCall::Remove) CHECK(unsynced.empty());
    commits += call.path == folder && call.kind == SystemCall::Exchange ? 1 : 0;
    removals += call.kind == SystemCall::Remove ? 1 : 0;
    if (call.kind == SystemCall::Rename) unsynced.insert(call.path.parent_path());
    if (call.kind == SystemCall::Exchange) unsynced.insert(call.path.parent_path());
    return 0;
  });
  run.engine.save(folder, kOld);
  CHECK(unsynced.empty());
  run.engine.save(folder, kNew);
  remove_checkpoint(folder);
  CHECK(commits == 1);
  CHECK(removals >= 8);
}

}  // namespace
}  // namespace fp8train::test
