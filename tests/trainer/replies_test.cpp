// generate --input, chat, and checkpoints in the place of models.
#include "trainer/replies.hpp"

#include <fmt/format.h>

#include <sys/stat.h>
#include <csignal>
#include <fstream>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/process.hpp"

namespace fp8train::test {
namespace {

constexpr const char* kTurnsTemplate = "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}";

/// Its model has learned to say "pwd" to "where?", "ls" to "what?", and to "again?" whichever it said before.
class TaughtJob : public Job {
 public:
  TaughtJob() {
    write("model/chat_template.jinja", kTurnsTemplate);
    std::string rows;
    for (const auto& [question, answer] : {std::pair{"where?", "pwd"}, {"what?", "ls"}})
      rows +=
          fmt::format(R"({{"history": [["{0}", "{1}"]], "question": "again?", "answer": "{1}"}})", question, answer);
    write("rows.jsonl", rows.insert(rows.find('}') + 1, "\n"));
    succeeded(train(split("--max_steps 150 --learning_rate 2e-2 --dropout 0 --precision fp32")));
  }

  Outcome run_piped(const std::string& input, const std::string& words) const {
    write("piped", input);
    return Process(*this, {"-c", fmt::format("cat piped | '{}' {}", FP8TRAIN_PROGRAM, words)}, {.program = "sh"})
        .wait();
  }
};

Words replies_in(const Outcome& outcome) {
  Words replies;
  for (const nlohmann::json& row : json_lines(outcome.out))
    replies.push_back(row.at("reply").is_null() ? "null" : row["reply"]);
  return replies;
}

TEST_CASE("generate answers the rows of a file in order, and counts exact matches") {
  const TaughtJob job;
  job.write("ask.jsonl", R"({"id": 1.5, "question": "where?", "answer": "pwd", "note": "\u001b\u007f\u009b"})"
                         "\n"
                         R"({"prompt": "what?", "completion": "pwd"})"
                         "\n"
                         R"({"history": [["what?", "ls"]], "instruction": "again?"})");
  for (const std::string batch : {"1", "2", "128"}) {
    const Outcome outcome = succeeded(job.run(split("generate --model out --input ask.jsonl --batch-size " + batch)));
    CHECK(replies_in(outcome) == Words{"pwd", "ls", "ls"});
    CHECK(outcome.out.starts_with(
        R"({"id":1.5,"question":"where?","answer":"pwd","note":"\u001b\u007f\u009b","reply":"pwd"})"));
    CHECK_THAT(outcome.err, mentions("exact matches: 1 of 2 (50.0%)"));
  }

  job.write("ask.csv", "id,ask\n1,what?\n2,where?\n");
  CHECK(replies_in(succeeded(job.run(split("generate --model out --input ask.csv --prompt-column ask")))) ==
        Words{"ls", "pwd"});
  CHECK(succeeded(job.run_piped("where?\n\nwhat?", "generate --model out --input -")).out ==
        "{\"prompt\":\"where?\",\"reply\":\"pwd\"}\n{\"prompt\":\"what?\",\"reply\":\"ls\"}\n");

  const Outcome bad = job.run_piped(
      fmt::format("{{\"prompt\": \"what?\"}}\n{{\"prompt\": \n{{\"prompt\": \"{}\"}}\n{{\"prompt\": \"where?\"}}\n",
                  std::string(200, '~')),
      "generate --model out --input -");
  CHECK(bad.status == 2);
  CHECK(replies_in(bad) == Words{"ls", "null", "null", "pwd"});
  CHECK_THAT(bad.err, mentions("standard input:2: ") && mentions("standard input:3: the prompt has"));

  const Outcome cut = job.run_piped(R"([{"prompt": "what?"}, )", "generate --model out --input -");
  CHECK(cut.status == 2);
  CHECK(replies_in(cut) == Words{"ls"});
  CHECK_THAT(cut.err, mentions("standard input:1: invalid JSON"));
}

TEST_CASE("generate says what it does not use, compare or keep of a file") {
  const Job job;
  succeeded(job.train(split("--max_steps 1")));
  const auto answer = [&](const std::string& rows, const std::string& words = "") {
    job.write("ask.jsonl", rows);
    return job.run(split("generate --model out --input ask.jsonl --max-new-tokens 1 " + words));
  };
  std::string rows;
  for (int row = 0; row < 9; ++row)
    rows += R"({"prompt": "a", "gold": "b", "reply": "old"})"
            "\n";
  CHECK_THAT(succeeded(answer(rows)).err, mentions(R"(ask.jsonl:1: these keys are not used: "gold" (9 rows))") &&
                                              mentions("no reply was compared") &&
                                              mentions("a key 'reply' of its own"));
  CHECK_THAT(succeeded(answer(rows, "--completion-column Gold")).err,
             mentions("exact matches") && !mentions("not used"));

  const Outcome misspelt = answer(rows, "--completion-column god");
  CHECK(misspelt.status == 2);
  CHECK_THAT(misspelt.err, mentions("--completion-column: no row of ask.jsonl has the key 'god'"));
  CHECK_THAT(answer(rows, "--prompt-column ask").err, mentions("ask.jsonl:5:") && !mentions("ask.jsonl:6:") &&
                                                          mentions("4 more rows") && mentions("the key 'ask'"));

  const Outcome again = succeeded(answer(R"({"prompt": "a", "reply": null, "error": "old"})"));
  CHECK_THAT(again.out + again.err, !mentions("error") && !mentions("of its own"));
  CHECK_THAT(succeeded(answer(R"({"prompt": "a", "error": "mine"})")).out, mentions("mine"));
}

TEST_CASE("SIGINT ends a chat that waits on a pipe") {
  const Job job;
  succeeded(job.train(split("--max_steps 1")));
  for (const char* name : {"in", "replies"}) REQUIRE(mkfifo((job.path() / name).c_str(), S_IRWXU) == 0);
  Process chat(job,
               {"-c", fmt::format("exec env --default-signal=INT '{}' chat --model out --max-new-tokens 1 <in >replies",
                                  FP8TRAIN_PROGRAM)},
               {.program = "sh"});
  std::ofstream messages(job.path() / "in");
  std::ifstream replies(job.path() / "replies");
  messages << "a\n" << std::flush;
  std::string reply;
  REQUIRE(std::getline(replies, reply));
  REQUIRE(chat.signal(0, SIGINT));
  messages.close();
  CHECK(chat.wait().status == 128 + SIGINT);
}

TEST_CASE("each row is sampled with a seed of its own, whatever the batch") {
  const Job job;
  succeeded(job.train(split("--max_steps 1")));
  job.write("ask.txt", "a\na\na\nb c d\na\na\n");
  const auto sampled = [&](const std::string& words) {
    return replies_in(
        succeeded(job.run(split("generate --model out --input ask.txt --max-new-tokens 4 --temperature 1 " + words))));
  };
  const Words replies = sampled("--seed 1");
  CHECK(std::set(replies.begin(), replies.end()).size() == 6);
  CHECK(sampled("--seed 1 --batch-size 2") == replies);
  CHECK(sampled("--seed 2") != replies);
}

TEST_CASE("chat remembers the conversation, as far as the model's positions allow") {
  const TaughtJob job;
  CHECK(succeeded(job.run_piped("where?\nagain?\n", "chat --model out")).out == "pwd\npwd\n");
  CHECK(succeeded(job.run_piped("what?\r\n\nagain?", "chat --model out")).out == "ls\nls\n");

  const Outcome too_long = job.run_piped("what?\n" + std::string(200, '~') + "\nagain?\n", "chat --model out");
  CHECK(too_long.status == 2);
  CHECK(too_long.out == "ls\nls\n");
  CHECK_THAT(too_long.err, mentions("the prompt has"));

  std::string many;
  for (int turn = 0; turn < 12; ++turn) many += "where?\n";
  CHECK_THAT(succeeded(job.run_piped(many, "chat --model out")).err, mentions("forgetting the oldest 1 turn"));

  // A reply that is interrupted before it starts leaves no turn behind.
  Recorder recorder;
  const RunConfig config = job.config({"--model_name_or_path", job.output()});
  trainer::ServedModel model(config, trainer::PromptMode::AsTrained, "", recorder);
  trainer::Dialogue dialogue(model, "", {}, recorder);
  std::string text;
  const auto note = [&](std::string_view piece) { text += piece; };
  CHECK(dialogue.say("what?", note, [] { return false; }) == StopReason::EndOfText);
  CHECK_FALSE(dialogue.say("where?", note, [] { return true; }));
  CHECK(dialogue.say("again?", note, [] { return false; }) == StopReason::EndOfText);
  CHECK(text == "lsls");
}

TEST_CASE("a checkpoint runs as its export does, and is left as it was") {
  const Job job;
  succeeded(job.train(split("--output_dir base --max_steps 1 --save_dtype bf16")));
  job.write("pairs.jsonl", R"({"prompt": "where?", "completion": " pwd"})");
  job.write("base/chat_template.jinja", kTurnsTemplate);
  const std::string kind = GENERATE("--lora_r 0", "--lora_r 2");
  succeeded(
      job.train(split("--model_name_or_path base --from_scratch false --train_file pairs.jsonl --max_steps 3 "
                      "--save_steps 2 " +
                      kind)));
  succeeded(job.run(split("export --from out/checkpoint-2 --to exported")));
  const auto before = contents(job.output());
  const TempDir temporary;
  for (const std::string command : {"eval --json --precision fp32 --validation_file pairs.jsonl --model_name_or_path ",
                                    "generate --input pairs.jsonl --max-new-tokens 8 --model "}) {
    const Outcome direct =
        succeeded(job.run(split(command + "out/checkpoint-2"), {"TMPDIR=" + temporary.path().string()}));
    CHECK(direct.out == succeeded(job.run(split(command + "exported"))).out);
    CHECK(direct.out != succeeded(job.run(split(command + "base"))).out);
    if (command.starts_with("generate")) CHECK_THAT(direct.err, mentions("as the model was trained"));
  }
  job.write("chats.jsonl", R"({"question": "where?", "answer": "pwd"})");
  CHECK_THAT(succeeded(job.run(split("eval --validation_file chats.jsonl --model_name_or_path out/checkpoint-2"))).err,
             mentions("chat template: that of ") && mentions("checkpoint-2"));
  CHECK(contents(job.output()) == before);
  CHECK(contents(temporary.path()).empty());
}

}  // namespace
}  // namespace fp8train::test
