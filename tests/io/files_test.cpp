#include "io/files.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "fp8train/error.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

auto count_entries(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

/// Makes writes past a size fail, as they do on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

TEST_CASE("a file reads back in full and by range") {
  const test::TempDir dir;
  const std::string content = std::string(100'000, '\0') + "tail";
  write_file(dir.path() / "a", content);
  CHECK(read_file(dir.path() / "a") == content);

  const InputFile file(dir.path() / "a");
  std::string tail(4, ' ');
  file.read(100'000, std::as_writable_bytes(std::span(tail)));
  CHECK(tail == "tail");
  CHECK_THROWS_WITH(file.read(100'001, std::as_writable_bytes(std::span(tail))), mentions("ends early"));
}

TEST_CASE("what cannot be read is named") {
  const test::TempDir dir;
  CHECK_THROWS_AS(read_file(dir.path() / "absent.txt"), InputError);
  CHECK_THROWS_WITH(read_file(dir.path() / "absent.txt"), mentions("absent.txt"));
  CHECK_THROWS_WITH(read_file(dir.path()), mentions(dir.path().string()));
  REQUIRE(mkfifo((dir.path() / "pipe").c_str(), S_IRWXU) == 0);
  CHECK_THROWS_WITH(InputFile(dir.path() / "pipe"), mentions("not a regular file"));
}

TEST_CASE("a file beyond its limit is refused whether or not it tells its size") {
  const test::TempDir dir;
  const fs::path file = dir.write("a", "12345");
  CHECK(read_file(file, 5) == "12345");
  CHECK_THROWS_WITH(read_file(file, 4), file.string() + ": too large; the limit for this file is 4 bytes");
  CHECK_THROWS_WITH(read_file("/dev/zero", 100'000), mentions("limit for this file is 100000 bytes"));
}

TEST_CASE("an atomic file replaces the old one only on commit") {
  const test::TempDir dir;
  const fs::path path = dir.write("a", "old");
  {
    AtomicFile abandoned(path);
    abandoned.write("lost");
  }
  AtomicFile file(path);
  file.write("new");
  CHECK(read_file(path) == "old");
  file.commit();
  CHECK(read_file(path) == "new");
  CHECK(count_entries(dir.path()) == 1);
}

TEST_CASE("a write that runs out of room keeps the old file and leaves nothing behind") {
  const test::TempDir dir;
  const fs::path path = dir.write("weights", "old");
  const auto write_too_much = [&] {
    const FileSizeLimit limit(10);
    write_file(path, std::string(100, 'x'));
  };
  CHECK_THROWS_WITH(write_too_much(), mentions("weights: cannot write"));
  CHECK(read_file(path) == "old");
  CHECK(count_entries(dir.path()) == 1);
}

TEST_CASE("only the leftovers of the named file are removed") {
  const test::TempDir dir;
  const AtomicFile killed(dir.path() / "a");
  AtomicFile running(dir.path() / "b");
  AtomicFile::remove_leftovers(dir.path() / "a");
  CHECK(count_entries(dir.path()) == 1);
  CHECK_NOTHROW(running.commit());
}

TEST_CASE("a name may not lead out of its folder") {
  for (const char* name : {"a", "a/b", "a..b", "./a"}) CHECK(stays_inside_folder(name));
  for (const char* name : {"", "..", "../a", "a/../../b", "/a"}) CHECK_FALSE(stays_inside_folder(name));
  CHECK_FALSE(stays_inside_folder(std::string_view("..\0/a", 5)));
}

}  // namespace
}  // namespace fp8train
