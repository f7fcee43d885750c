#include "hub/data_repository.hpp"

#include <future>

#include "hub/data_hub.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

const test::DataHub::Files kChats = {
    {"README.md", "---\nconfigs:\n- data_files: [{split: a, path: data/a-*}, {split: b, path: data/b*}]\n---\n"},
    {"data/a-00000-of-00002.txt", "one "},
    {"data/a-00001-of-00002.txt", "two"},
    {"data/b1.txt", "three "},
    {"data/b2.txt", "four"}};

struct ChatsOnHub : test::DataHub {
  test::TempDir cache;
  std::filesystem::path folder = cache.path() / "datasets--acme--chats";
  std::string warnings;
  HubOptions options{.endpoint = hub.url(),
                     .cache = cache.path(),
                     .token = "secret",
                     .http = {.first_pause = {}},
                     .on_warning = [this](const std::string& warning) { warnings += warning; }};

  ChatsOnHub() { publish("c1", kChats); }

  std::string read(const std::string& split, const std::string& name = "acme/chats") const {
    const DataRepository repository(name, std::nullopt, options);
    std::string text;
    for (const std::filesystem::path& file : repository.fetch(repository.files_of(split))) text += read_file(file);
    repository.use_offline();
    return text;
  }
};

TEST_CASE_METHOD(ChatsOnHub, "a split is found across pages, and only its files are fetched, once") {
  auto other_rank = std::async(std::launch::async, [&] { return read("b"); });
  CHECK(read("b") == "three four");
  CHECK(other_rank.get() == "three four");
  CHECK(storage.take_requests().size() == 2);
  CHECK(read_file(folder / "refs/main") == "c1");
  CHECK(std::filesystem::is_symlink(folder / "snapshots/c1/data/b1.txt"));

  hub.take_requests();
  CHECK(read("b") == "three four");
  CHECK(hub.take_requests().size() == 1);
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(ChatsOnHub, "the token goes to no other host that a listing's link names") {
  publish("c1", kChats, storage.url());
  CHECK(read("b") == "three four");
  for (const test::Request& request : hub.take_requests()) CHECK(request.authorization == "Bearer secret");
  const std::vector<test::Request> elsewhere = storage.take_requests();
  CHECK(elsewhere.size() == 4);
  for (const test::Request& request : elsewhere) CHECK(request.authorization.empty());
}

TEST_CASE_METHOD(ChatsOnHub, "a split that is partly cached does not pass as complete offline") {
  read("a");
  read("b");
  hub.take_requests();
  options.offline = true;
  CHECK(read("a") == "one two");
  std::filesystem::remove(folder / "snapshots/c1/data/a-00001-of-00002.txt");
  std::filesystem::remove(folder / "snapshots/c1/data/b2.txt");
  CHECK_THROWS_WITH(read("b"), mentions("lacks data/b2.txt") && mentions("HF_HUB_OFFLINE"));
  CHECK(warnings.empty());

  std::filesystem::remove_all(folder / "trees");  // Not every program leaves a listing.
  CHECK_THROWS_WITH(read("a"), mentions("lacks data/a-00001-of-00002"));
  CHECK(read("b") == "three ");
  CHECK_THAT(warnings, mentions("cannot tell whether the split 'b'"));
  CHECK(hub.take_requests().empty());
}

TEST_CASE_METHOD(ChatsOnHub, "the cached commit of a data set serves until a newer one is complete") {
  read("b");
  Files newer = kChats;
  newer["data/b2.txt"] = "five";
  publish("c2", newer);
  storage.set_handler([](const test::Request&) { return test::Reply{.body = "evil"}; });
  CHECK_THROWS_WITH(read("b"), mentions("data/b2.txt") && mentions("arrived damaged"));

  hub.set_handler([](const test::Request&) { return test::Reply{.status = 503}; });
  CHECK(read("b") == "three four");
  CHECK_THAT(warnings, mentions("using the cached copy"));
  CHECK_THROWS_AS(read("a"), DownloadError);

  publish("c2", newer);
  CHECK(read("b") == "three five");
  CHECK(read_file(folder / "refs/main") == "c2");
}

TEST_CASE_METHOD(ChatsOnHub, "what the hub lacks or withholds of a data set is named") {
  CHECK_THROWS_WITH(read("a", "acme/chat"), mentions("offers no data set 'acme/chat'") && mentions("HF_TOKEN"));
  CHECK_THROWS_WITH(read("a", "./chats"), mentions("go in train_file"));
  storage.set_handler([](const test::Request&) { return test::Reply{.status = 403}; });
  CHECK_THROWS_WITH(read("a"), mentions("a gated data set needs its terms accepted"));
  options.revision = "v2";
  CHECK_THROWS_WITH(read("a"), mentions("no branch, tag or commit 'v2'"));
}

TEST_CASE_METHOD(ChatsOnHub, "a listing that is wrong or endless is refused") {
  const auto list = [&](const test::Reply& page) {
    hub.set_handler([page](const test::Request& request) {
      return request.path.ends_with("/main") ? test::Reply{.body = R"({"sha": "c1"})"} : page;
    });
    read("a");
  };
  CHECK_THROWS_WITH(list({.body = "<html>"}), mentions("the server is not a hub"));
  CHECK_THROWS_WITH(list({.body = R"([{"type": "file", "path": "../a.txt", "size": 1, "oid": "a"}])"}),
                    mentions("leads out of the data set"));
  CHECK_THROWS_WITH(list({.headers = {{"Link", "</again>; rel=next"}}, .body = "[]"}), mentions("does not end"));
  CHECK_FALSE(std::filesystem::exists(folder));
}

}  // namespace
}  // namespace fp8train
