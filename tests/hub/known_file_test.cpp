#include <cstdlib>

#include "data/mnist.hpp"
#include "hub/download.hpp"
#include "hub/loopback_server.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;
using test::Reply;
using test::Request;

constexpr KnownFile kFile{.name = "letters", .bytes = 3, .checksum = 0x44bc2cf5ad770999};

struct Mirror {
  test::TempDir cache;
  test::LoopbackServer server{[](const Request& request) {
    return request.path == "/files/letters" ? Reply{302, {{"Location", "/moved"}}, "Moved."} : Reply{200, {}, "abc"};
  }};
  std::string warnings;
  HubOptions options{.token = "secret", .http = {.first_pause = {}}, .on_warning = [this](const std::string& message) {
                       warnings += message;
                     }};

  fs::path fetch() const { return fetch_known_file(kFile, server.url() + "/files/", cache.path() / "new", options); }
};

TEST_CASE_METHOD(Mirror, "a known file is downloaded once, and again if it is damaged") {
  CHECK(read_file(fetch()) == "abc");
  const std::vector<Request> requests = server.take_requests();
  CHECK(requests.size() == 2);
  for (const Request& request : requests) CHECK(request.authorization.empty());
  const fs::path path = fetch();
  CHECK(server.take_requests().empty());

  write_file(path, "abd");
  CHECK(read_file(fetch()) == "abc");
  CHECK_THAT(warnings, mentions("is damaged"));
}

TEST_CASE_METHOD(Mirror, "a known file that arrives wrong is not kept") {
  const auto [reply, problem] = GENERATE(table<Reply, std::string>({{{200, {}, "abd"}, "wrong checksum"},
                                                                    {{200, {}, "ab"}, "offers 2 bytes for a file of 3"},
                                                                    {{200, {}, "abcd"}, "offers 4 bytes"},
                                                                    {{404, {}, "abc"}, "status 404"}}));
  server.set_handler([answer = reply](const Request&) { return answer; });
  CHECK_THROWS_AS(fetch(), DownloadError);
  CHECK_THROWS_WITH(fetch(), mentions(server.url() + "/files/letters") && mentions(problem));
  CHECK(fs::is_empty(cache.path()));
}

TEST_CASE_METHOD(Mirror, "a known file is not asked for offline") {
  options.offline = true;
  CHECK_THROWS_WITH(fetch(), mentions("HF_HUB_OFFLINE"));
  CHECK(server.take_requests().empty());
}

/// Sets an environment variable for a scope.
struct Variable {
  Variable(const char* variable, const std::string& value) : name(variable) {
    if (const char* old = std::getenv(name)) before = old;
    setenv(name, value.c_str(), 1);
  }
  ~Variable() { before ? setenv(name, before->c_str(), 1) : unsetenv(name); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

  const char* name;
  std::optional<std::string> before;
};

struct MnistMirror : Mirror {
  Variable mirror{"FP8TRAIN_MNIST_MIRROR", server.url()};
  Variable folder{"FP8TRAIN_CACHE", cache.path()};
};

TEST_CASE_METHOD(MnistMirror, "a known file of MNIST that is wrong leads to data_dir") {
  CHECK_THROWS_WITH(fetch_mnist(options), mentions(server.url() + "/t10k-") && mentions("set data_dir"));
}

TEST_CASE_METHOD(MnistMirror, "the known files of MNIST have the published ones' checksums") {
  const std::optional<fs::path> published = test::public_data("mnist");
  if (!published) SKIP_TEST("needs FP8TRAIN_TEST_DATA");
  server.set_handler([&](const Request& request) {
    return Reply{200, {}, read_file(published->string() + request.path)};
  });
  CHECK(fetch_mnist(options) == cache.path() / "mnist");
  CHECK(server.take_requests().size() == 4);

  const Mnist mnist = load_mnist();
  CHECK(server.take_requests().empty());
  CHECK(mnist.train.size() == 60'000);
  CHECK(mnist.test.size() == 10'000);
  CHECK(mnist.train.classes.front() == 5);
  CHECK(mnist.test.classes.front() == 7);
}

}  // namespace
}  // namespace fp8train
