// The program against a hub on this machine.
#include "hub/loopback_server.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

TEST_CASE("the hub's token is sent and is in no log and in no file of a run") {
  const Job job;
  LoopbackServer hub([&](const Request& request) -> Reply {
    if (request.authorization != "Bearer hf_secret") return {.status = 401};
    const std::filesystem::path name = std::filesystem::path(request.path).filename();
    if (!is_file(job.path() / "model" / name)) return {.status = 404};
    return {.headers = {{"X-Repo-Commit", "c0ffee"}, {"ETag", name}}, .body = read_file(job.path() / "model" / name)};
  });
  const auto run = [&](const std::string& token) {
    return job.run(split("--config job.yaml --model_name_or_path owner/private --save_steps 1"),
                   {"HF_HUB_OFFLINE=", "no_proxy=*", "HF_ENDPOINT=" + hub.url(), "HF_TOKEN=" + token});
  };
  const Outcome refused = run("hf_secret_expired");
  CHECK_THAT(refused.err, mentions("status 401"));
  const Outcome trained = succeeded(run("hf_secret"));

  std::string written = refused.err + trained.out + trained.err + job.train({"--hub_token=hf_secret"}).err;
  for (const auto& [path, content] : contents(job.output())) written += content;
  CHECK(written.find("hf_secret") == std::string::npos);
}

}  // namespace
}  // namespace fp8train::test
