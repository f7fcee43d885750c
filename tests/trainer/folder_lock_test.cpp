#include "io/lock.hpp"

#include <cerrno>
#include <optional>
#include <thread>

#include "engine/checkpoint/system_calls.hpp"
#include "fp8train/error.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

int without_flock(const SystemCall& call) { return call.kind == SystemCall::Lock ? ENOSYS : 0; }

TEST_CASE("a folder has one holder at a time where flock does not work") {
  const TempDir folder;
  const Interposer no_flock(without_flock);
  {
    const FolderLock first(folder.path(), 1ms);
    CHECK_THROWS_WITH(FolderLock(folder.path(), 500ms), mentions("another run is using"));
    CHECK(FolderLock::is_seen_in(folder.path(), first.id()));
  }
  CHECK(fs::is_empty(folder.path()));
}

TEST_CASE("a holder on a machine whose flock is not seen here keeps the folder") {
  const TempDir folder;
  const auto beat = [&](int count) {
    write_file(folder.path() / ".fp8train.lock", "elsewhere " + std::to_string(count));
  };
  beat(0);
  const std::jthread holder([&](const std::stop_token& stop) {
    for (int count = 1; !stop.stop_requested(); ++count) beat(count);
  });
  CHECK_THROWS_WITH(FolderLock(folder.path(), 500ms), mentions("another run is using"));
}

TEST_CASE("the lock file of a killed holder stops nobody") {
  const TempDir folder;
  std::string left;
  {
    const FolderLock killed(folder.path());
    left = read_file(folder.path() / ".fp8train.lock");
  }
  folder.write(".fp8train.lock", GENERATE_COPY(as<std::string>(), left, "elsewhere 7", ""));
  std::optional<Interposer> no_flock;
  if (GENERATE(false, true)) no_flock.emplace(without_flock);
  const FolderLock next(folder.path(), 1ms);
  CHECK(FolderLock::is_seen_in(folder.path(), next.id()));
}

TEST_CASE("a link in the lock file's place is not written through") {
  const TempDir folder;
  const fs::path target = folder.write("notes.txt", "mine");
  fs::create_symlink(target, folder.path() / ".fp8train.lock");
  CHECK_THROWS_AS(FolderLock(folder.path(), 1ms), InputError);
  CHECK(read_file(target) == "mine");
}

TEST_CASE("an export does not write into a folder that is in use") {
  const Job job;
  succeeded(job.train());
  const FolderLock other(job.output());
  const Outcome outcome = job.run(split("export --from out/checkpoint-3 --to out --overwrite"));
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, mentions("another run is using"));
}

}  // namespace
}  // namespace fp8train::test
