#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>
#include <stdexcept>

#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "hub/loopback_server.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;
using test::Reply;
using test::Request;

const std::string kModel = "some-owner/tiny";
const std::string kWeights = [] {
  std::string numbers;
  for (int i = 0; numbers.size() < 300'000; ++i) numbers += std::to_string(i);
  return numbers;
}();
/// From sha256sum.
const std::string kWeightsEtag = "b560a656d1e62ae1f387be2e76a2d27f280721c5285c16abfff26c49e2925333";
const std::string kOtherWeights(kWeights.size(), 'x');

/// Answers as the real hub does: a small file by a redirect within the host, and a large one by a redirect to another.
Reply hub_reply(const Request& request, const std::string& newest, const std::string& storage) {
  const std::string folder = fs::path(request.path).parent_path().filename();
  const std::string commit = folder == "main" ? newest : folder;
  if (request.path.starts_with("/api/resolve-cache/")) return {200, {{"ETag", "W/\"config-" + commit + '"'}}, commit};
  if (!request.path.starts_with("/" + kModel + "/resolve/")) return {401, {}, "Repository not found"};
  Reply reply{404, {{"X-Repo-Commit", commit}}, "This is not the file."};
  if (request.path.ends_with("/config.json")) {
    reply.status = 307;
    reply.headers["Location"] = "/api/resolve-cache/" + commit + "/config.json";
  } else if (request.path.ends_with("/model.safetensors")) {
    reply.status = 302;
    reply.headers.insert({{"Location", storage + "/object"},
                          {"X-Linked-Etag", '"' + kWeightsEtag + '"'},
                          {"X-Linked-Size", std::to_string(kWeights.size())}});
  } else {
    reply.headers["X-Error-Code"] = "EntryNotFound";
  }
  return reply;
}

test::LoopbackServer::Handler always(const Reply& reply) {
  return [reply](const Request&) { return reply; };
}

/// Announces the rest of the weights, and hangs up after `most` bytes of them.
Reply cut_weights(const Request& request, std::size_t most, const std::string& weights = kWeights) {
  const std::size_t first = request.range.empty() ? 0 : std::stoul(request.range.substr(request.range.find('=') + 1));
  Reply reply{200, {{"Content-Length", std::to_string(kWeights.size() - first)}}, weights.substr(first, most)};
  if (first == 0) return reply;
  reply.status = 206;
  reply.headers["Content-Range"] = fmt::format("bytes {}-{}/{}", first, kWeights.size() - 1, kWeights.size());
  return reply;
}

struct FakeHub {
  test::TempDir cache;
  test::LoopbackServer storage{always({200, {{"ETag", "\"other\""}}, kWeights})};
  test::LoopbackServer hub{always({})};
  HubOptions options{.endpoint = hub.url(), .cache = cache.path(), .token = "secret", .http = {.first_pause = {}}};
  fs::path repository = cache.path() / "models--some-owner--tiny";

  FakeHub() { publish("c1"); }

  void publish(const std::string& commit) {
    hub.set_handler([this, commit](const Request& request) { return hub_reply(request, commit, storage.url()); });
  }
  fs::path get(const std::string& file) const { return ModelFiles(kModel, options).require(file); }
  std::ptrdiff_t count_blobs() const { return std::distance(fs::directory_iterator(repository / "blobs"), {}); }

  /// Leaves the first bytes of `weights` as a run that gave up does, and returns the file that holds them.
  fs::path leave_unfinished(const std::string& weights = kWeights) {
    storage.set_handler(
        [=](const Request& request) { return cut_weights(request, request.range.empty() ? 1000 : 0, weights); });
    CHECK_THROWS_WITH(get("model.safetensors"), mentions("the connection was cut") && mentions("in 5 attempts"));
    storage.take_requests();
    storage.set_handler([](const Request& request) { return cut_weights(request, -1); });
    REQUIRE(count_blobs() == 1);
    return *fs::directory_iterator(repository / "blobs");
  }

  /// Answers like a mirror: with no redirect, and with no reason for a 404.
  void mirror(const std::string& commit, const std::map<std::string, std::string>& files) {
    hub.set_handler([=](const Request& request) -> Reply {
      const auto file = files.find(fs::path(request.path).filename());
      if (file == files.end()) return {404};
      return {200, {{"X-Repo-Commit", commit}, {"ETag", commit + file->first}}, file->second};
    });
  }
};

TEST_CASE_METHOD(FakeHub, "a download has the layout of huggingface_hub and takes only what is asked for") {
  CHECK(get("config.json") == repository / "snapshots/c1/config.json");
  CHECK(read_file(repository / "refs/main") == "c1");
  CHECK(fs::read_symlink(repository / "snapshots/c1/config.json") == "../../blobs/config-c1");
  CHECK(storage.take_requests().empty());

  CHECK(read_file(get("model.safetensors")) == kWeights);
  CHECK(fs::read_symlink(repository / "snapshots/c1/model.safetensors") == "../../blobs/" + kWeightsEtag);
}

TEST_CASE_METHOD(FakeHub, "the token reaches the hub and no other host") {
  get("config.json");
  storage.set_handler(always({302, {{"Location", hub.url() + "/api/resolve-cache/config.json"}}}));
  CHECK_THROWS_AS(get("model.safetensors"), DownloadError);

  std::vector<Request> to_hub = hub.take_requests();
  CHECK(storage.take_requests().at(0).authorization.empty());
  CHECK(to_hub.back().authorization.empty());  // The other host chose that address.
  to_hub.pop_back();
  for (const Request& request : to_hub) CHECK(request.authorization == "Bearer secret");
}

TEST_CASE_METHOD(FakeHub, "progress rises to the file's size") {
  std::vector<DownloadProgress> calls;
  options.on_progress = [&](const DownloadProgress& progress) { calls.push_back(progress); };
  get("model.safetensors");
  REQUIRE(calls.size() > 2);
  CHECK(calls.front().received < calls.front().total);
  CHECK(calls.back().received == std::ssize(kWeights));
  CHECK(calls.back().finished);
  CHECK(std::count_if(calls.begin(), calls.end(), [](const auto& call) { return call.finished; }) == 1);
}

TEST_CASE_METHOD(FakeHub, "present and absent files are each asked for once") {
  const auto use = [&] {
    const ModelFiles files(kModel, options);
    CHECK(files.find("model.safetensors").has_value());
    CHECK_FALSE(files.find("an absent file").has_value());
    CHECK_THROWS_AS(files.require("an absent file"), InputError);
  };
  use();
  CHECK(hub.take_requests().back().path.ends_with("/c1/an%20absent%20file"));
  use();
  for (const Request& request : hub.take_requests()) CHECK(request.path.ends_with("config.json"));
}

TEST_CASE_METHOD(FakeHub, "a new commit is followed by new runs only and reuses unchanged files") {
  const ModelFiles running(kModel, options);
  running.require("model.safetensors");
  publish("c2");
  CHECK(running.require("config.json").parent_path().filename() == "c1");
  CHECK(hub.take_requests().end()[-2].path.ends_with("/c1/config.json"));
  CHECK(get("model.safetensors") == repository / "snapshots/c2/model.safetensors");
  CHECK(storage.take_requests().size() == 1);
}

TEST_CASE_METHOD(FakeHub, "the cache serves with a warning while the hub is down") {
  const fs::path config = get("config.json");
  hub.set_handler(always({GENERATE(0, 200, 401, 429, 503)}));  // 200 without a commit is a captive portal.
  std::string warning;
  options.on_warning = [&](const std::string& text) { warning = text; };
  CHECK(get("config.json") == config);
  CHECK_THAT(warning, mentions("cached copy"));
  CHECK_THROWS_AS(get("model.safetensors"), DownloadError);
}

TEST_CASE_METHOD(FakeHub, "an unreachable hub is a download error and an unknown model an input error") {
  CHECK_THROWS_AS(ModelFiles("some-owner/tyni", options).find("config.json"), InputError);
  hub.set_handler(always({GENERATE(0, 403, 500)}));
  CHECK_THROWS_AS(get("config.json"), DownloadError);
  CHECK_THROWS_WITH(get("config.json"), mentions(kModel) && mentions(hub.url()));
  CHECK(fs::is_empty(cache.path()));
}

TEST_CASE_METHOD(FakeHub, "a wrong file leaves nothing behind and the next one succeeds") {
  const std::vector<Reply> faults = {{206, {{"Content-Range", "bytes 5-9/10"}}, "later"},
                                     {200, {}, "too short"},
                                     {200, {}, kWeights + "too long"},
                                     {200, {}, kOtherWeights},
                                     {500, {}, kWeights},
                                     {302, {{"Location", "/object"}}},
                                     {302, {{"Location", "file://" + cache.write("local", kWeights).string()}}}};
  for (const Reply& fault : faults) {
    storage.set_handler(always(fault));
    CHECK_THROWS_AS(get("model.safetensors"), DownloadError);
    CHECK(fs::is_empty(repository / "blobs"));
  }
  storage.set_handler(always({200, {}, kWeights}));
  CHECK(read_file(get("model.safetensors")) == kWeights);
  CHECK(count_blobs() == 1);
}

TEST_CASE_METHOD(FakeHub, "a download that is cut again and again goes on from its last byte") {
  storage.set_handler([](const Request& request) { return cut_weights(request, 40'000); });
  CHECK(read_file(get("model.safetensors")) == kWeights);
  const std::vector<Request> requests = storage.take_requests();
  CHECK(requests.size() == 8);
  CHECK(requests.back().range == "bytes=280000-");
}

TEST_CASE_METHOD(FakeHub, "the next run keeps what had arrived, whether or not the server sends parts") {
  leave_unfinished();
  const bool sends_parts = GENERATE(true, false);
  storage.set_handler([=](const Request& request) { return cut_weights(sends_parts ? request : Request{}, -1); });
  CHECK(read_file(get("model.safetensors")) == kWeights);
  CHECK(storage.take_requests().at(0).range == "bytes=1000-");
  CHECK(count_blobs() == 1);
}

TEST_CASE_METHOD(FakeHub, "a leftover that is complete is taken, and one that is too long is not") {
  const std::string surplus = GENERATE("", "more");
  write_file(leave_unfinished(), kWeights + surplus);
  CHECK(read_file(get("model.safetensors")) == kWeights);
  CHECK(storage.take_requests().size() == (surplus.empty() ? 0 : 1));
}

TEST_CASE_METHOD(FakeHub, "a small file must have the git id in its ETag") {
  const auto serve = [&](const std::string& body) {  // The id is from `git hash-object`, of "{}".
    hub.set_handler(
        always({200, {{"X-Repo-Commit", "c1"}, {"ETag", "9e26dfeeb6e641a33dae4961196235bdb965b21b"}}, body}));
  };
  serve("[]");
  CHECK_THROWS_WITH(get("config.json"), mentions("config.json") && mentions("damaged"));
  CHECK(count_blobs() == 0);
  serve("{}");
  CHECK(read_file(get("config.json")) == "{}");
}

TEST_CASE_METHOD(FakeHub, "wrong bytes that an earlier run left are found by the hash, and fetched again") {
  leave_unfinished(kOtherWeights);
  CHECK(read_file(get("model.safetensors")) == kWeights);
  CHECK(storage.take_requests().size() == 2);
}

TEST_CASE_METHOD(FakeHub, "a file that changes between attempts is not pieced together, even without a hash") {
  const bool obeys_if_range = GENERATE(true, false);
  hub.set_handler([=, attempts = 0](const Request& request) mutable {
    attempts += request.method == "GET" ? 1 : 0;
    const bool is_outdated = obeys_if_range && request.if_range == "\"old\"";
    Reply reply =
        attempts <= 1 ? cut_weights(request, 1000, kOtherWeights) : cut_weights(is_outdated ? Request{} : request, -1);
    reply.headers.insert({{"X-Repo-Commit", "c1"}, {"ETag", attempts <= 1 ? "\"old\"" : "\"new\""}});
    return reply;
  });
  CHECK(read_file(get("model.safetensors")) == kWeights);
  const std::vector<Request> requests = hub.take_requests();
  CHECK(requests.size() == (obeys_if_range ? 4 : 5));
  CHECK(requests.at(3).if_range == "\"old\"");
}

TEST_CASE_METHOD(FakeHub, "a server that sends no parts and always hangs up is given up on") {
  storage.set_handler(always(cut_weights({}, 1000)));
  CHECK_THROWS_WITH(get("model.safetensors"), mentions("in 5 attempts"));
}

TEST_CASE_METHOD(FakeHub, "what another host is downloading is left alone until the file is there") {
  const std::string blob = "models--some-owner--tiny/blobs/" + kWeightsEtag;
  const fs::path theirs = cache.write(blob + ".fp8train-another-boot.incomplete", "theirs");
  const fs::path pythons = cache.write(blob + ".incomplete", "huggingface_hub's");
  options.on_progress = [&](const DownloadProgress&) { CHECK(read_file(theirs) == "theirs"); };
  CHECK(read_file(get("model.safetensors")) == kWeights);
  CHECK(storage.take_requests().at(0).range.empty());
  CHECK(read_file(pythons) == "huggingface_hub's");
  CHECK_FALSE(fs::exists(theirs));
}

TEST_CASE_METHOD(FakeHub, "a download succeeds if another host finishes first and removes its file") {
  options.on_progress = [&](const DownloadProgress& progress) {
    if (!progress.finished) return;
    fs::remove(*fs::directory_iterator(repository / "blobs"));
    write_file(repository / "blobs" / kWeightsEtag, kWeights);
  };
  CHECK(read_file(get("model.safetensors")) == kWeights);
}

TEST_CASE_METHOD(FakeHub, "offline runs keep to the older commit until the new one is complete") {
  const std::string weights = std::string("\2\0\0\0\0\0\0\0{}", 10);
  const auto load = [&] {
    const ModelFiles files(kModel, options);
    files.require("config.json");
    open_weights(files);
  };
  const auto offline = [&](const char* file) {
    return read_file(ModelFiles(kModel, {.cache = cache.path(), .offline = true}).require(file));
  };
  mirror("c1", {{"config.json", "1"}, {"tokenizer.json", "1"}, {"model.safetensors", weights}});
  load();
  get("tokenizer.json");

  const std::string index = R"({"weight_map": {"a": "never-arrives.safetensors"}})";
  mirror("c2", {{"config.json", "2"}, {"tokenizer.json", "2"}, {"model.safetensors.index.json", index}});
  CHECK_THROWS_WITH(load(), mentions("never-arrives"));
  CHECK(offline("config.json") == "1");

  mirror("c3", {{"config.json", "3"}, {"tokenizer.json", "3"}, {"model.safetensors", weights}});
  load();
  CHECK(offline("config.json") == "3");
  CHECK(offline("tokenizer.json") == "3");
}

TEST_CASE_METHOD(FakeHub, "after one refusal, a file that was never fetched is still asked for") {
  get("config.json");
  hub.set_handler([this, refusals = 2](const Request& request) mutable {
    return refusals-- > 0 ? Reply{503} : hub_reply(request, "c1", storage.url());
  });
  CHECK(ModelFiles(kModel, options).find("model.safetensors").has_value());

  hub.set_handler(always({GENERATE(200, 404, 503)}));
  CHECK_THROWS_AS(ModelFiles(kModel, options).find("chat_template.jinja"), DownloadError);
}

TEST_CASE_METHOD(FakeHub, "what a mirror lacks is absent offline, and is asked for again online") {
  mirror("c1", {{"config.json", "{}"}});
  get("config.json");
  CHECK_FALSE(ModelFiles(kModel, options).find("chat_template.jinja").has_value());
  CHECK_FALSE(ModelFiles(kModel, {.cache = cache.path(), .offline = true}).find("chat_template.jinja").has_value());
  CHECK_FALSE(fs::exists(repository / ".no_exist"));
  mirror("c1", {{"config.json", "{}"}, {"chat_template.jinja", "late"}});
  CHECK(read_file(get("chat_template.jinja")) == "late");
}

TEST_CASE_METHOD(FakeHub, "a template that overrides tokenizer_config.json arrives before it") {
  mirror("c1", {{"config.json", "{}"},
                {"tokenizer_config.json", R"({"chat_template": "old"})"},
                {"chat_template.jinja", "new"}});
  get("tokenizer_config.json");
  options.offline = true;
  CHECK(read_file(get("chat_template.jinja")) == "new");
}

TEST_CASE_METHOD(FakeHub, "a revision is a branch, a tag or a commit") {
  const std::string commit(40, 'a');
  options.revision = GENERATE_COPY(as<std::string>(), "v1.0", "refs/pr/1", commit);
  mirror(commit, {{"config.json", "pinned"}});
  CHECK(read_file(get("config.json")) == "pinned");
  const std::string asked = fs::path(hub.take_requests().at(0).path).parent_path().filename();
  CHECK(asked == (options.revision == "refs/pr/1" ? "refs%2Fpr%2F1" : options.revision));
  CHECK(is_file(repository / "refs" / options.revision) == (options.revision != commit));
  CHECK_FALSE(fs::exists(repository / "refs/main"));
  options.offline = true;
  CHECK(ModelFiles(kModel, options).commit() == commit);
}

TEST_CASE_METHOD(FakeHub, "a revision that the hub lacks is named, and no other takes its place") {
  get("config.json");
  options.revision = "v9";
  hub.set_handler(always({404, {{"X-Error-Code", "RevisionNotFound"}}}));
  CHECK_THROWS_WITH(get("config.json"), mentions("no branch, tag or commit 'v9'"));
  options.revision = std::string(40, 'a');
  mirror("c1", {{"config.json", "{}"}});
  CHECK_THROWS_WITH(get("config.json"), mentions("commit c1 in place of aaaa"));
  options.revision = GENERATE("", "../up");
  CHECK_THROWS_WITH(get("config.json"), mentions("cannot be a revision"));
}

TEST_CASE_METHOD(FakeHub, "a rate limit is waited out for as long as the hub says") {
  const auto [limit, pause] = GENERATE(table<std::string, std::string>({{R"("resolvers";r=0;t=299)", "in 300 s"},
                                                                        {R"("api"; r=0; t=7, "b";r=1;t=9)", "in 8 s"},
                                                                        {R"("api";r=5;t=299)", "in 2 s"},
                                                                        {R"("api";r=0;t=)", "in 2 s"}}));
  hub.set_handler(always({429, {{"RateLimit", limit}, {"Retry-After", "2"}}}));
  options.on_warning = [](const std::string& text) { throw std::logic_error(text); };  // Before the pause begins.
  CHECK_THROWS_WITH(get("config.json"), mentions("trying again " + pause));
}

TEST_CASE_METHOD(FakeHub, "a busy hub is asked again, with a warning") {
  const int status = GENERATE(0, 408, 429, 503);
  hub.set_handler([this, status, refusals = 3](const Request& request) mutable {
    return refusals-- > 0 ? Reply{status} : hub_reply(request, "c1", storage.url());
  });
  std::vector<std::string> warnings;
  options.on_warning = [&](const std::string& text) { warnings.push_back(text); };
  CHECK(read_file(get("config.json")) == "c1");
  REQUIRE(warnings.size() == 3);
  CHECK_THAT(warnings.back(), mentions("trying again"));
}

TEST_CASE_METHOD(FakeHub, "each refusal has a message of its own, without the token") {
  const auto [reply, problem, requests] =
      GENERATE(table<Reply, std::string, std::size_t>({{{401}, "HF_TOKEN has not expired", 1},
                                                       {{403}, "terms accepted", 1},
                                                       {{404}, "(status 404); check the name", 1},
                                                       {{429}, "limiting requests (status 429), in 5 attempts", 5},
                                                       {{429, {{"Retry-After", "3600"}}}, "try again in 3600 s", 1},
                                                       {{0}, "the connection was cut", 5}}));
  hub.set_handler(always(reply));
  CHECK_THROWS_WITH(get("config.json"), mentions(problem) && !mentions("secret"));
  CHECK(hub.take_requests().size() == requests);
}

TEST_CASE_METHOD(FakeHub, "a full disk is named, and the download is not tried again") {
  const fs::path unfinished = leave_unfinished();
  fs::remove(unfinished);
  fs::create_symlink("/dev/full", unfinished);
  CHECK_THROWS_WITH(get("model.safetensors"), mentions("No space left") && mentions("HF_HOME"));
  CHECK(storage.take_requests().size() == 1);
}

TEST_CASE_METHOD(FakeHub, "names from the server cannot lead out of the cache") {
  hub.set_handler(always({200, {{"X-Repo-Commit", "../up"}, {"ETag", "fine"}}}));
  CHECK_THROWS_AS(get("config.json"), DownloadError);
  hub.set_handler(always({200, {{"X-Repo-Commit", "fine"}, {"ETag", "\"../up\""}}}));
  CHECK_THROWS_WITH(get("config.json"), mentions("ETag"));
}

TEST_CASE_METHOD(FakeHub, "a deleted blob is fetched again") {
  get("model.safetensors");
  fs::remove(repository / "blobs" / kWeightsEtag);
  CHECK(read_file(get("model.safetensors")) == kWeights);
}

TEST_CASE_METHOD(FakeHub, "clients that start together share one download") {
  std::vector<std::future<std::string>> clients(4);
  for (auto& client : clients)
    client = std::async(std::launch::async, [&] { return read_file(get("model.safetensors")); });
  for (auto& client : clients) CHECK(client.get() == kWeights);
  CHECK(storage.take_requests().size() == 1);
}

TEST_CASE_METHOD(FakeHub, "offline mode sends no request") {
  options.offline = true;
  CHECK_THROWS_WITH(get("config.json"), mentions("HF_HUB_OFFLINE"));
  CHECK(hub.take_requests().empty());
}

}  // namespace
}  // namespace fp8train
