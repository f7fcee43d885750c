// The built program, as a user runs it.
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <set>

#include "config/keys.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

/// A loopback port that this test holds without listening, so that connections to it are refused.
class ClosedPort {
 public:
  ClosedPort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    address_.sin_family = AF_INET;
    address_.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof(address_);
    REQUIRE(bind(socket_, reinterpret_cast<sockaddr*>(&address_), size) == 0);
    REQUIRE(getsockname(socket_, reinterpret_cast<sockaddr*>(&address_), &size) == 0);
  }
  ~ClosedPort() { close(socket_); }
  ClosedPort(const ClosedPort&) = delete;
  ClosedPort& operator=(const ClosedPort&) = delete;

  std::string url() const { return "http://127.0.0.1:" + std::to_string(ntohs(address_.sin_port)); }

 private:
  int socket_;
  sockaddr_in address_{};
};

TEST_CASE("help lists every key and version what is built in") {
  const Job job;
  const std::string help = succeeded(job.run({"--help"})).out;
  RunConfig config;
  for (const config::Key& key : config::all_keys(config))
    CHECK_THAT(help, mentions("--" + std::string(key.name) + " ["));
  CHECK_THAT(succeeded(job.run({"generate", "--help"})).out, mentions("--max-new-tokens"));
  CHECK_THAT(succeeded(job.run({"--version"})).out, mentions("libcurl"));
}

TEST_CASE("selftest reports each suite that it ran") {
  const std::string report = succeeded(Job().run({"selftest", "--device", "cpu", "--only", "add bf16 [4, 256]"})).out;
  CHECK_THAT(report, mentions("device: cpu") && mentions("streaming") && mentions("1 case passed"));
}

TEST_CASE("bad input exits with 2 and writes nothing") {
  const Job job;
  job.write("bad.yaml", "seed: 1\nlearning_rte: 1\n");
  const std::vector<std::pair<Words, std::string>> cases = {
      {{}, "--help"},
      {{"job.yaml"}, "did you mean '--config job.yaml'?"},
      {{"evaluate"}, "unknown command 'evaluate'"},
      {{"--config"}, "--config"},
      {{"--config", "bad.yaml"}, "bad.yaml:2: unknown key 'learning_rte'"},
      {{"--config", "job.yaml", "--seed", "-1"}, "seed must be"},
      {{"--config", "job.yaml", "--model_name_or_path", "./absent"}, "command line: model_name_or_path"},
      {{"--train_file", "rows.jsonl", "--output_dir", "out"}, "model_name_or_path is not set"},
      {{"eval", "--config", "job.yaml"}, "validation_file is not set"},
      {{"preview", "--config", "job.yaml", "--rows", "-1"}, "--rows must be"},
      {{"bench", "--device", "tpu"}, "--device must be"},
      {{"generate", "--model", "model"}, "--prompt"},
      {{"generate", "--model", "model", "--prompt", "a", "--top-p", "0"}, "--top-p must be"},
  };
  for (const auto& [words, message] : cases) {
    const Outcome outcome = job.run(words);
    CHECK_THAT(outcome.err, mentions(message));
    CHECK(outcome.status == 2);
    CHECK(outcome.out.empty());
    CHECK(!fs::exists(job.output()));
  }
}

TEST_CASE("a tilde that the shell leaves in the config's path is the home folder") {
  const Job job;
  succeeded(job.run({"preview", "--config=~/job.yaml"}, {"HOME=" + job.path().string()}));
}

TEST_CASE("a launcher with several ranks is refused before anything is written") {
  const Job job;
  // Open MPI leaks, and only the launcher of the tests suppresses that.
  CHECK(job.run({"--config", "job.yaml"}, {"OMPI_COMM_WORLD_SIZE=2", "LSAN_OPTIONS=detect_leaks=0"}).status == 2);
  CHECK(!fs::exists(job.output()));
}

TEST_CASE("a failed download exits with 1 and points to the config that needs none") {
  const Job job;
  const ClosedPort hub;
  const Outcome outcome = job.run({"--config", source_path("configs/sft.yaml")},
                                  {"HF_HUB_OFFLINE=0", "HF_ENDPOINT=" + hub.url(), "no_proxy=*", "HF_TOKEN=hf_secret"});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, !mentions("hf_secret"));
  CHECK_THAT(outcome.err, mentions("configs/tiny.yaml"));
}

TEST_CASE("a run that diverges exits with 1 and saves no model") {
  const Job job;
  const Outcome outcome = job.train({"--precision", "fp16", "--loss_scaler.mode", "static",
                                     "--loss_scaler.initial_scale", "1e15", "--max_steps", "50"});
  CHECK(outcome.status == 1);
  CHECK(job.series("step").size() < 50);
  CHECK(!fs::exists(job.output() / "model.safetensors"));
}

TEST_CASE("a log file gets plain lines and standard output only results") {
  const Job job;
  const Outcome outcome = succeeded(job.train({"--output_dir", "eval"}));
  CHECK(outcome.out.empty());
  CHECK_THAT(outcome.err, mentions("step 2/3  loss "));
  CHECK(outcome.err.find_first_of("\r\x1b") == std::string::npos);
  std::set<std::string> files;
  for (const auto& entry : fs::directory_iterator(job.path() / "eval")) files.insert(entry.path().filename());
  for (const char* name : {"config.json", "generation_config.json", "model.safetensors", "tokenizer.json",
                           "metrics.jsonl", "summary.json", "resolved_config.yaml"})
    CHECK(files.contains(name));
  CHECK(!files.begin()->starts_with('.'));
}

TEST_CASE("the last line of a run gives the saved model's loss") {
  const Job job;
  const std::string log = succeeded(job.train(split("--validation_file rows.jsonl --save_dtype bf16"))).err;
  const std::string eval =
      succeeded(job.run(split("eval --config job.yaml --validation_file rows.jsonl --model_name_or_path out"))).out;
  CHECK(log.ends_with("the saved model has validation " + eval.substr(0, eval.find(", over")) + '\n'));
}

TEST_CASE("a config's errors get a line each") {
  const Job job;
  job.write("bad.yaml", "learning_rte: 1\nzero_stage: 7\n");
  const std::string log = job.run({"--config", "bad.yaml"}).err;
  const std::size_t first = log.find("learning_rte");
  CHECK(log.find('\n', first) < log.find("zero_stage", first));
}

TEST_CASE("resolved_config gives a bitwise identical run from another folder") {
  const Job first;
  const Job second;
  succeeded(first.train({"--seed", "7", "--max_steps", "5", "--warmup_ratio", "0.3", "--dropout", "0.2", "--fp8.recipe",
                         "delayed", "--fp8.opt_level", "o4", "--weight_decay", "0.1"}));
  fs::remove(second.path() / "rows.jsonl");
  const Outcome outcome =
      succeeded(second.run({"--config", first.output() / "resolved_config.yaml", "--output_dir", "out"}));
  CHECK_THAT(outcome.err, !mentions("warning"));
  CHECK(first.series("loss") == second.series("loss"));
  CHECK((read_file(first.output() / "model.safetensors") == read_file(second.output() / "model.safetensors")));
}

TEST_CASE("preview shows what is trained on and needs no weights") {
  const Job job;
  job.write("pairs.jsonl", R"({"q": "list the files", "a": " ls"})");
  const Words pairs = {
      "preview", "--config", "job.yaml", "--train_file", "pairs.jsonl", "--prompt_column", "q", "--completion_column",
      "a"};
  CHECK(succeeded(job.run(pairs)).out ==
        "example 1: 5 tokens, 2 trained on\n"
        "  context |list| the| files|\n"
        "  trained | ls|<|endoftext|>|\n");
  const auto rows = json_lines(succeeded(job.run({"preview", "--json", "--rows", "0", "--config", "job.yaml"})).out);
  REQUIRE(rows.size() == 10);
  CHECK(rows[1]["input_ids"] == std::vector{5, 6, 7});
  CHECK(rows[1]["labels"] == std::vector{5, 6, 7});
  CHECK(!fs::exists(job.output()));
}

TEST_CASE("the key encoding decides how train, eval and preview read the data") {
  const Job job;
  job.write("utf8.jsonl", R"({"prompt": "čaj", "completion": " a káva"})");
  job.write("rows.jsonl", "{\"prompt\": \"\350aj\", \"completion\": \" a k\341va\"}");
  const auto preview = [&](const std::string& words) { return job.run(split("preview --config job.yaml " + words)); };
  const std::string expected = succeeded(preview("--train_file utf8.jsonl")).out;
  CHECK(succeeded(preview("--encoding windows-1250")).out == expected);
  CHECK(succeeded(preview("--encoding windows-1252")).out != expected);  // The token cache tells them apart.
  for (const Outcome& refused : {preview(""), job.train(), job.train({"--encoding", "klingon"})}) {
    CHECK(refused.status == 2);
    CHECK_THAT(refused.err, mentions("encoding"));
  }

  succeeded(job.train(split("--max_steps 1 --train_file utf8.jsonl")));
  // The examples are the same, so the run resumes.
  CHECK_THAT(succeeded(job.train(split("--max_steps 2 --encoding windows-1250"))).err, mentions("resuming from"));
  CHECK_THAT(job.train(split("--max_steps 3 --encoding windows-1252")).err, mentions("gives other examples"));
  const Words eval = split("eval --config job.yaml --model_name_or_path out --validation_file");
  CHECK(succeeded(job.run(eval + split("rows.jsonl --encoding windows-1250"))).out ==
        succeeded(job.run(eval + Words{"utf8.jsonl"})).out);
}

TEST_CASE("control characters in a user's text are never printed raw") {
  const Job job;
  job.write("text.jsonl", R"({"text": "a\u001b[2Jb"})");
  for (const Outcome& outcome : {job.train({"--\x1b[2J", "1"}), job.train({"--sample_prompts", "\x1b[2J"}),
                                 job.run({"preview", "--config", "job.yaml", "--train_file", "text.jsonl"})}) {
    CHECK_THAT(outcome.out + outcome.err, mentions("\\x1b"));
    CHECK_THAT(outcome.out + outcome.err, !mentions("\x1b"));
  }
}

TEST_CASE("control characters in a model's reply and in its files are never printed raw") {
  const Job job;
  job.write("pair.jsonl", R"({"prompt": "clear", "completion": "\u001b[J"})");
  job.write("odd/config.json", R"({"model_type": "gpt2"})");
  job.write("odd/model.safetensors.index.json", R"({"weight_map": {"a": "\u001b[J"}})");
  for (const Outcome& outcome :
       {job.train(split("--train_file pair.jsonl --max_steps 60 --learning_rate 3e-2 --sample_prompts clear")),
        job.run(split("generate --model out --prompt clear")), job.run(split("export --from odd --to copy"))}) {
    CHECK_THAT(outcome.out + outcome.err, mentions("\\x1b[J") && !mentions("\x1b"));
  }
}

TEST_CASE("a model that has learned a reply gives it and stops") {
  const Job job;
  job.write("pair.jsonl", R"({"prompt": "where am I? =>", "completion": " pwd"})");
  const Outcome training =
      succeeded(job.train({"--train_file", "pair.jsonl", "--max_steps", "60", "--learning_rate", "3e-2",
                           "--sample_prompts", "where am I? =>", "--sample_max_new_tokens", "5"}));
  CHECK_THAT(training.out, mentions("  prompt: where am I? =>\n  before: "));
  CHECK_THAT(training.out, mentions("\n  after:  pwd\n"));
  CHECK(succeeded(job.run({"generate", "--model", "out", "--prompt", "where am I? =>"})).out == " pwd\n");
  const Outcome eval =
      succeeded(job.run({"eval", "--json", "--model_name_or_path", "out", "--validation_file", "pair.jsonl"}));
  CHECK(json_lines(eval.out).at(0)["perplexity"] < 1.5);
}

TEST_CASE("the tiny config learns when shortened and can be run again") {
  const Job job;
  const auto train_for = [&](const std::string& steps) {
    succeeded(job.run({"--config", source_path("configs/tiny.yaml"), "--output_dir", "out", "--max_steps", steps,
                       "--per_device_train_batch_size", "4", "--warmup_steps", "0", "--sample_max_new_tokens", "2"}));
    return job.summary()["eval_loss"].get<double>();
  };
  const double at_first = train_for("1");
  CHECK(train_for("30") < at_first - 1);
}

}  // namespace
}  // namespace fp8train::test
