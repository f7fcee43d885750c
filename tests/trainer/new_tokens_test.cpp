// additional_special_tokens and chat_template: chatml, from a config to the saved model.
#include "data/dataset.hpp"
#include "hub/companion_files.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "support/catch.hpp"
#include "trainer/inputs.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

using Ids = std::vector<TokenId>;

/// Its `base` folder has a model that knows no chat, and its answer has only new tokens: the frozen rows of so
/// small a random model are too short for LoRA to make any other likely.
struct BaseModelJob : Job {
  BaseModelJob() {
    succeeded(train(split("--max_steps 1 --output_dir base --save_dtype fp32")));
    write("rows.jsonl", R"({"question": "Tide?", "answer": "<call></call>"})");
    write("job.yaml",
          "model_name_or_path: base\n"
          "train_file: rows.jsonl\n"
          "chat_template: chatml\n"
          "additional_special_tokens: [<call>, </call>]\n"
          "learning_rate: 1e-2\n"
          "dropout: 0\n"
          "threads: 1\n"
          "output_dir: out\n");
  }
};

TEST_CASE("a base model learns new tokens and to stop, and a resumed run gives the same") {
  const BaseModelJob job;
  const Words how = split(GENERATE("--lora_r 0", "--lora_r 8 --lora_modules_to_save ln_f"));
  const Words run = how + split("--lr_scheduler_type constant --save_steps 100 --max_steps");
  CHECK_THAT(succeeded(job.train(how + split("--dry-run"))).err, !mentions("warning"));
  succeeded(job.train(run + Words{"150"}));
  CHECK(Tokenizer(job.output()).encode("<|im_start|><|im_end|><call></call>") == Ids{1024, 1025, 1026, 1027});
  CHECK(read_json(job.output() / "generation_config.json")["eos_token_id"] == Json{0, 1025});
  CHECK(succeeded(job.run(split("generate --model out --prompt Tide?"))).out == "<call></call>\n");

  succeeded(job.train(run + split("100 --output_dir parts")));
  succeeded(job.train(run + split("150 --output_dir parts")));
  for (const std::string name : {"out", "parts"})
    succeeded(job.run({"export", "--from", name, "--to", name + "-merged"}));
  CHECK(read_file(job.path() / "out-merged/model.safetensors") ==
        read_file(job.path() / "parts-merged/model.safetensors"));
  CHECK(read_json(job.path() / "out-merged/config.json")["vocab_size"] == 1028);
}

TEST_CASE("a run that has added its tokens to its own base can be extended") {
  const BaseModelJob job;
  const Words in_place = split("--output_dir base --overwrite_output_dir --resume_from_checkpoint auto --max_steps");
  std::filesystem::remove_all(job.path() / "base/checkpoint-1");
  succeeded(job.train(in_place + Words{"2"}));
  CHECK_THAT(succeeded(job.train(in_place + Words{"3"})).err, mentions("resuming from") && mentions("4 new tokens"));
}

TEST_CASE("the tokens of a run are not those that the cache has of another") {
  const Job job;
  job.write("rows.jsonl", R"({"text": "<a><b>"})");
  const auto ids = [&](const std::vector<std::string>& tokens) {
    RunConfig config = job.config();
    config.additional_special_tokens = tokens;
    Recorder recorder;
    const Dataset rows = trainer::Inputs(config, recorder).datasets().train.examples;
    const Example example = rows.example(0);
    return Ids(example.input_ids.begin(), example.input_ids.end());
  };
  CHECK(ids({"<a>", "<b>"}) == Ids{1024, 1025, 0});
  CHECK(ids({"<b>", "<a>", "<b>"}) == Ids{1025, 1024, 0});
  CHECK_THROWS_WITH(ids({""}), mentions("additional_special_tokens"));
}

TEST_CASE("saved tokenizer files give the ids of the run, whichever files there are") {
  const TempDir folder;
  folder.write("config.json", R"({"model_type": "gpt2"})");
  const std::string vocabulary = R"({"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3})";
  SmallFiles files = {{"vocab.json", vocabulary}, {"merges.txt", "a b\n"}};
  if (GENERATE(false, true))
    files = {{"tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
                                    "model": {"type": "BPE", "merges": ["a b"], "vocab": )" +
                                    vocabulary + "}}"}};
  files["tokenizer_config.json"] =
      GENERATE(R"({"pad_token": "<pad>"})", R"({"pad_token": "<pad>", "added_tokens_decoder": {}})",
               R"({"pad_token": "<pad>", "extra_special_tokens": []})");
  for (const auto& [name, content] : files) folder.write(name, content);
  const std::vector<std::string> tokens = {"<z>", "b", "<y>"};
  const Tokenizer of_run(folder.path(), tokens);
  add_special_tokens(files, of_run, tokens);
  for (const auto& [name, content] : files) folder.write(name, content);

  for (const Tokenizer& tokenizer : {of_run, Tokenizer(folder.path())}) {
    CHECK(tokenizer.encode("<pad><z>ab<y>") == Ids{4, 5, 0, 1, 6});
    CHECK(tokenizer.is_special(1));
    CHECK(tokenizer.is_special(6));
    CHECK_FALSE(tokenizer.is_special(0));
  }
}

}  // namespace
}  // namespace fp8train::test
