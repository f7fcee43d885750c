// What a run saves: the export command, and saved models and adapters in the other commands.
#include <fmt/format.h>

#include <functional>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/support.hpp"
#include "trainer/text_model.hpp"

namespace fp8train::test {
namespace {

TEST_CASE("export gives one model from a LoRA run's adapter and from its checkpoint") {
  const Job job;
  succeeded(job.train(split("--output_dir base --max_steps 1")));
  succeeded(job.train(split("--model_name_or_path base --from_scratch false --lora_r 2 --max_steps 2 --save_steps 2")));
  succeeded(job.run(split("export --from out --to merged")));
  succeeded(job.run(split("export --from out/checkpoint-2 --to from-checkpoint")));
  CHECK(read_file(job.path() / "merged/model.safetensors") ==
        read_file(job.path() / "from-checkpoint/model.safetensors"));
  CHECK(read_file(job.path() / "merged/model.safetensors") != read_file(job.path() / "base/model.safetensors"));

  const auto evaluate = [&](const std::string& model) {
    const Words words =
        split("eval --json --precision fp32 --validation_file rows.jsonl --model_name_or_path " + model);
    return json_lines(succeeded(job.run(words)).out).at(0).at("eval_loss").get<double>();
  };
  CHECK(evaluate("out") == Approx(evaluate("merged")).epsilon(1e-5));

  // A full fine-tuning starts from the merged weights.
  for (const std::string model : {"out", "merged"})
    succeeded(job.train(
        split(fmt::format("--from_scratch false --max_steps 1 --model_name_or_path {0} --output_dir on-{0}", model))));
  CHECK(read_file(job.path() / "on-out/model.safetensors") == read_file(job.path() / "on-merged/model.safetensors"));

  for (const std::string from : {"out", "out/checkpoint-2"})
    CHECK_THAT(job.run(split("export --to base --overwrite --from " + from)).err, mentions("holds the base model"));
  CHECK_THAT(job.train(split("--model_name_or_path out/checkpoint-2 --output_dir on-checkpoint")).err,
             mentions("is a checkpoint; make a model of it with 'fp8train export"));
}

TEST_CASE("export gives one GGUF file from an adapter, its checkpoint and the merged model") {
  const Job job;
  succeeded(job.train(split("--output_dir base --max_steps 1")));
  succeeded(job.train(split("--model_name_or_path base --from_scratch false --lora_r 2 --max_steps 2 --save_steps 2")));
  succeeded(job.run(split("export --from out --to merged")));
  const auto file_from = [&](const std::string& model) {
    const Outcome outcome = succeeded(job.run(split("export --to a.gguf --overwrite --dtype q8_0 --from " + model)));
    CHECK_THAT(outcome.err, mentions("in q8_0 to " + (job.path() / "a.gguf").string()));
    return read_file(job.path() / "a.gguf");
  };
  const std::string merged = file_from("merged");
  CHECK((file_from("out") == merged));
  CHECK((file_from("out/checkpoint-2") == merged));
  CHECK((file_from("base") != merged));
}

TEST_CASE("a model that learned plain prompts is asked without its chat template, wherever it is exported") {
  const Job job;
  job.write("model/chat_template.jinja",
            "{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}{% endfor %}"
            "{% if add_generation_prompt %}assistant: {% endif %}");
  job.write("pairs.jsonl", R"({"prompt": "where am I?", "completion": " pwd"})");
  job.write("chat.jsonl", R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})");
  const auto ask = [&](const std::string& words) {
    return succeeded(job.run(split("generate --max-new-tokens 4 --model " + words) + Words{"--prompt", "where am I?"}));
  };
  const auto train = [&](const std::string& words) { succeeded(job.train(split(words))); };
  const auto uses_template = mentions("through the model's chat template");

  train("--train_file pairs.jsonl --max_steps 60 --save_steps 60 --learning_rate 2e-2");
  succeeded(job.run(split("export --from out/checkpoint-60 --to exported")));
  train("--model_name_or_path out --from_scratch false --max_steps 1 --learning_rate 1e-9 --output_dir on-ids");
  for (const char* model : {"out", "exported", "on-ids"}) CHECK(ask(model).out == " pwd\n");
  CHECK_THAT(ask("out --chat").err, uses_template);

  train("--model_name_or_path out --from_scratch false --train_file chat.jsonl --max_steps 1 --output_dir chat");
  CHECK_THAT(ask("chat").err, uses_template);
  train(
      "--model_name_or_path chat --from_scratch false --train_file pairs.jsonl --max_steps 1 --lora_r 2 --output_dir "
      "lora");
  succeeded(job.run(split("export --from lora --to merged")));
  for (const char* model : {"lora", "merged"}) CHECK_THAT(ask(model).err, mentions("continuing plain text"));
}

TEST_CASE("generate gives a chat template the variables that the run gave it") {
  const Job job;
  job.write("model/chat_template.jinja",
            "{% if mood != 'calm' %}{{ raise_exception('not calm') }}{% endif %}"
            "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}");
  job.write("rows.jsonl", R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})");
  job.write("job.yaml", read_file(job.path() / "job.yaml") + "chat_template_kwargs: {mood: calm}\n");
  succeeded(job.train(split("--max_steps 1")));
  CHECK(job.run(split("generate --model out --prompt a --max-new-tokens 1")).status == 0);
}

TEST_CASE("a save has what was read at the start, whatever has become of the base folder") {
  const Job job;
  job.write("rows.jsonl", R"({"prompt": "where am I?", "completion": " pwd"})");
  succeeded(job.train(split("--max_steps 1 --output_dir base")));
  const std::filesystem::path base = job.path() / "base";
  const RunConfig config = job.config({"--model_name_or_path", base.string(), "--from_scratch", "false", "--train_file",
                                       (job.path() / "rows.jsonl").string(), "--lora_r", GENERATE("0", "2")});
  Recorder recorder;
  const Runtime runtime(config.runtime);
  const auto save = [&](const std::string& name, const std::function<void()>& meanwhile) {
    trainer::Inputs inputs(config, recorder);
    inputs.datasets();
    const std::unique_ptr<CausalLm> model = inputs.trainable_model();
    trainer::ModelSaver saver(config, inputs, *model, recorder);
    const Engine engine(runtime, *model, {});
    meanwhile();
    saver.save(runtime, engine, job.output());
    auto saved = std::pair(contents(job.output()), saver.attachments());
    std::filesystem::rename(job.output(), job.path() / name);
    return saved;
  };
  const auto expected = save("undisturbed", [] {});
  const auto actual = save("disturbed", [&] {
    for (const auto& file : std::filesystem::directory_iterator(base))
      if (file.is_regular_file()) std::filesystem::resize_file(file, 1);
    std::filesystem::rename(base, job.path() / "moved");
  });
  CHECK((actual == expected));
  CHECK(is_file(job.path() / "disturbed/tokenizer.json"));
}

/// Saves the job's model anew, with these changes to its config.json and this tokenizer_config.json.
void write_base(const Job& job, const std::string& changes, const std::string& tokenizer_config) {
  nlohmann::json config = nlohmann::json::parse(R"({"vocab_size": 1024, "hidden_size": 16, "num_hidden_layers": 1,
      "num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 16, "eos_token_id": 0})");
  config.update(nlohmann::json::parse(changes));
  job.write("model/config.json", config.dump());
  job.write("model/tokenizer_config.json", tokenizer_config);
  succeeded(job.train(split("--max_steps 1 --output_dir base")));
}

TEST_CASE("an adapter's folder has its run's tokenizer without a config.json") {
  const Job job;
  const auto [model, tokenizer_config] = GENERATE(table<std::string, std::string>({
      {R"({"model_type": "qwen2"})", "{}"},
      {R"({"model_type": "llama", "bos_token_id": 0})", "{}"},
      {R"({"model_type": "mistral", "bos_token_id": 0})",
       R"({"tokenizer_class": "LlamaTokenizer", "eos_token": null})"},
  }));
  write_base(job, model, tokenizer_config);
  succeeded(job.train(split("--model_name_or_path base --from_scratch false --lora_r 2 --max_steps 1")));
  const Tokenizer expected(job.path() / "base");
  const Tokenizer actual(job.output());
  CHECK(actual.eos_id() == 0);
  CHECK(actual.bos_id() == expected.bos_id());
  CHECK(actual.encode("list 12 files") == expected.encode("list 12 files"));
  CHECK_FALSE(is_file(job.output() / "config.json"));
}

TEST_CASE("a byte-level tokenizer is not saved under Llama's class, which would lose its spaces") {
  const Job job;
  const std::string given = R"({"tokenizer_class": "LlamaTokenizerFast"})";
  write_base(job, R"({"model_type": "llama"})", given);
  CHECK_THAT(read_file(job.path() / "base/tokenizer_config.json"), mentions("\"PreTrainedTokenizerFast\""));
  job.write("base/tokenizer_config.json", given);
  succeeded(job.run(split("export --from base --to copy")));
  CHECK_THAT(read_file(job.path() / "copy/tokenizer_config.json"), mentions("\"PreTrainedTokenizerFast\""));

  job.write("base/tokenizer.json", R"({"pre_tokenizer": {"type": "Metaspace"}, "model": {"vocab": {"a": 0}}})");
  succeeded(job.run(split("export --from base --to copy --overwrite")));
  CHECK(read_file(job.path() / "copy/tokenizer_config.json") == given);
}

TEST_CASE("a tokenizer of several steps is not saved under GPT-2's class, which would keep only one") {
  const Job job;
  const std::string given = R"({"tokenizer_class": "GPT2Tokenizer"})";
  write_base(job, R"({"model_type": "llama"})", given);
  CHECK(read_file(job.path() / "base/tokenizer_config.json") == given);

  nlohmann::json tokenizer = nlohmann::json::parse(read_file(job.path() / "base/tokenizer.json"));
  const nlohmann::json digits = {{"type", "Digits"}, {"individual_digits", true}};
  tokenizer["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {digits, tokenizer["pre_tokenizer"]}}};
  job.write("base/tokenizer.json", tokenizer.dump());
  succeeded(job.run(split("export --from base --to copy")));
  CHECK_THAT(read_file(job.path() / "copy/tokenizer_config.json"), mentions("\"PreTrainedTokenizerFast\""));
  CHECK(Tokenizer(job.path() / "copy").eos_id() == Tokenizer(job.path() / "base").eos_id());
}

TEST_CASE("training an adapter's model in full never replaces the adapter's base") {
  const Job job;
  succeeded(job.train(split("--output_dir base --max_steps 1")));
  succeeded(job.train(split("--model_name_or_path base --from_scratch false --lora_r 2 --max_steps 1")));
  const auto before = contents(job.path() / "base");
  const Outcome outcome =
      job.train(split("--model_name_or_path out --from_scratch false --output_dir base --overwrite_output_dir"));
  CHECK_THAT(outcome.err, mentions("holds the base model"));
  CHECK((contents(job.path() / "base") == before));
}

/// A hub cache as an older transformers leaves it: nothing says which files the model lacks.
struct CachedBase : Job {
  void publish(const std::string& commit, const std::string& seed) const {
    const std::string snapshot = "hub/models--some--base/snapshots/" + commit;
    succeeded(train(split("--max_steps 1 --save_steps 0 --seed " + seed + " --output_dir " + snapshot)));
    std::filesystem::remove(path() / snapshot / "generation_config.json");
    write(snapshot + "/tokenizer_config.json", "{}");
    write("hub/models--some--base/refs/main", commit);
  }

  Outcome tune(const std::string& words) const {
    return run(split("--config job.yaml --model_name_or_path some/base --from_scratch false " + words),
               {"HF_HUB_CACHE=" + (path() / "hub").string(), "HF_HUB_OFFLINE=1"});
  }
};

TEST_CASE_METHOD(CachedBase, "offline, a run stops only for a file that would decide its result") {
  publish(std::string(40, 'a'), "1");
  write("rows.jsonl", R"({"prompt": "Well?", "completion": "Yes"})");
  CHECK_THAT(succeeded(tune("--max_steps 1")).err, mentions("the cache cannot tell"));
  write("rows.jsonl", R"({"question": "Well?", "answer": "Yes"})");
  CHECK_THAT(tune("--max_steps 1 --output_dir chat").err, mentions("chat_template.jinja of 'some/base' is not in"));
  write("hub/models--some--base/.no_exist/" + std::string(40, 'a') + "/chat_template.jinja", "");
  succeeded(tune("--max_steps 1 --output_dir chat"));
}

TEST_CASE_METHOD(CachedBase, "a run goes on with the commit that it began with") {
  publish(std::string(40, 'a'), "1");
  succeeded(tune("--lora_r 2 --max_steps 1"));
  publish(std::string(40, 'b'), "2");
  CHECK_THAT(succeeded(tune("--lora_r 2 --max_steps 2")).err, mentions("resuming from"));
  CHECK_THAT(read_file(output() / "adapter_config.json"), mentions(std::string(40, 'a')));
}

TEST_CASE("export refuses with 2 what would lose a model or cannot be read") {
  const Job job;
  succeeded(job.train(split("--max_steps 1 --save_steps 1")));
  job.write("pointer/config.json", read_file(job.output() / "config.json"));
  job.write("pointer/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  job.write("mine.gguf", "mine");
  job.write("folder.gguf/notes", "mine");
  const auto before = contents(job.path());
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--from out", "--to"},
      {"--from out --to out", "--overwrite"},
      {"--from out --to out/checkpoint-1 --overwrite", "holds a checkpoint"},
      {"--from out --to job.yaml", "is a file"},
      {"--from out --to new --dtype int4", "bf16"},
      {"--from out --to new --dtype fp8", "Conv1D"},
      {"--from out --to new --dtype q8_0", "only for GGUF"},
      {"--from out --to new.gguf --dtype fp8", "use q8_0"},
      {"--from out --to NEW.GGUF --dtype fp8", "use q8_0"},
      {"--from out --to mine.gguf", "--overwrite"},
      {"--from out --to folder.gguf --overwrite", "is a folder"},
      {"--from out/checkpoint-9 --to new", "no such folder"},
      {"--from pointer --to new", "Git LFS pointer"},
  };
  for (const auto& [words, cause] : cases) {
    const Outcome outcome = job.run(split("export " + words));
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, mentions(cause));
  }
  CHECK(contents(job.path()) == before);

  succeeded(job.run(split("export --from out/checkpoint-1 --to out --overwrite --dtype fp16")));
  CHECK_THAT(read_file(job.output() / "config.json"), mentions("\"float16\""));
}

}  // namespace
}  // namespace fp8train::test
