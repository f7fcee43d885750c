// Replies through a chat template, from sample_prompts and from the generate command.
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

TEST_CASE("a Llama that has learned two chats answers each through its template and stops at the turn's end") {
  const Job job;
  job.write("model/config.json",
            R"({"model_type": "llama", "vocab_size": 1026, "hidden_size": 16, "num_hidden_layers": 1,
                                     "num_attention_heads": 2, "intermediate_size": 16, "eos_token_id": 0})");
  nlohmann::json tokenizer = nlohmann::json::parse(read_file(job.path() / "model/tokenizer.json"));
  for (const int id : {1024, 1025}) {
    nlohmann::json token = tokenizer["added_tokens"][0];
    token.update({{"id", id}, {"content", id == 1024 ? "<turn>" : "<end>"}});
    tokenizer["added_tokens"].push_back(token);
  }
  job.write("model/tokenizer.json", tokenizer.dump());
  job.write("model/chat_template.jinja",
            "{% for message in messages %}<turn>{{ message.content }}<end>{% endfor %}"
            "{% if add_generation_prompt %}<turn>{% endif %}");
  const std::string question = R"({"role": "user", "content": "where am I?"})";
  job.write("rows.jsonl", R"({"messages": [)" + question + R"(, {"role": "assistant", "content": "pwd"}]})" + "\n" +
                              R"({"messages": [{"role": "system", "content": "list the files"}, )" + question +
                              R"(, {"role": "assistant", "content": "ls"}]})");

  const Outcome training = succeeded(job.train(split("--max_steps 100 --learning_rate 2e-2 --sample_max_new_tokens 5") +
                                               Words{"--sample_prompts", "where am I?"}));
  CHECK_THAT(training.out, mentions("\n  after:  pwd\n"));
  const auto reply = [&](const Words& words) { return succeeded(job.run(split("generate --model out") + words)); };
  std::filesystem::remove(job.output() / "generation_config.json");  // The template alone says where a turn ends.
  CHECK(reply({"--prompt", "where am I?"}).out == "pwd\n");
  CHECK(reply({"--prompt", "where am I?", "--system", "list the files"}).out == "ls\n");
  CHECK(
      reply({"--raw", "--prompt", "<turn>list the files<end><turn>where am I?<end><turn>"}).out.starts_with("ls<end>"));
}

TEST_CASE("a system message is refused where it would be lost") {
  const Job job;
  const Outcome without_template = job.run(split("generate --model model --prompt a --system b"));
  CHECK(without_template.status == 2);
  CHECK_THAT(without_template.err, mentions("--system needs a chat template"));
  const Outcome raw = job.run(split("generate --model model --prompt a --system b --raw"));
  CHECK(raw.status == 2);
  CHECK_THAT(raw.err, mentions("--raw"));
}

}  // namespace
}  // namespace fp8train::test
