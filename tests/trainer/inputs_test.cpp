// From a config's data keys to what is trained.
#include "trainer/inputs.hpp"

#include <cstring>

#include "data/dataset.hpp"
#include "fp8train/language_model.hpp"
#include "hub/vocabulary.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/inference.hpp"
#include "trainer/new_tokens.hpp"
#include "trainer/support.hpp"
#include "trainer/trainer.hpp"

namespace fp8train::test {
namespace {

using trainer::Inputs;
using trainer::Split;

void train_in_process(const Job& job, const std::string& overrides) {
  Recorder recorder;
  trainer::train(job.config(split("--overwrite_output_dir true --precision fp32 " + overrides)), recorder);
}

TEST_CASE("a change to one example of a row leaves its neighbour's loss as it was") {
  const Job job;
  const std::string family = GENERATE("gpt2", "llama");
  if (family == "llama")
    job.write("model/config.json", R"({"model_type": "llama", "vocab_size": 1024, "max_position_embeddings": 32,
        "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2})");
  const std::string precision = GENERATE("fp32", "bf16", "fp8");
  const bool shares_scales = precision == "fp8";
  const RunConfig config = job.config(split("--packing true --precision " + precision));
  Recorder recorder;
  const Runtime runtime(config.runtime);
  trainer::RunningModel model(runtime, Inputs(config, recorder).trainable_model(),
                              {.precision = config.engine.precision});
  const Engine::Evaluation evaluation(model.engine());

  // The loss of the last example's tokens, among others in one row.
  const auto loss_after = [&](const std::string& others, bool as_one_example = false) {
    job.write("rows.jsonl", others + R"({"input_ids": [7, 8, 9, 10]})");
    const Dataset rows = Inputs(config, recorder).dataset(Split::Train).examples;
    REQUIRE(rows.size() == 1);
    Batch batch = collate(rows, {.examples = {0}});
    std::fill(batch.labels.begin(), batch.labels.end() - 3, kIgnoreLabel);
    if (as_one_example) batch.lengths = {static_cast<std::int32_t>(batch.labels.size())};
    return model.model()
        .loss(model.device(), {.tokens = batch.input_ids, .labels = batch.labels, .lengths = batch.lengths})
        .sum();
  };
  const std::string first = "{\"input_ids\": [1, 2, 3, 4, 5]}\n";
  const std::string changed = "{\"input_ids\": [900, 800, 700, 600, 500]}\n";
  if (!shares_scales) CHECK(loss_after(first) == loss_after(changed));
  CHECK(loss_after(first) == Approx(loss_after("")).epsilon(shares_scales ? 1e-3 : 1e-5));
  CHECK(loss_after(first, true) != loss_after(changed, true));
}

TEST_CASE("packing keeps the loss and its dropout however a step is divided") {
  const Job job;
  const auto losses = [&](const std::string& overrides) {
    train_in_process(job, "--max_length 16 --max_steps 2 " + overrides);
    return job.series("loss");
  };
  const Series unpacked = losses("--dropout 0 --per_device_train_batch_size 10");
  CHECK(losses("--dropout 0 --packing true --per_device_train_batch_size 5")[1] == Approx(unpacked[1]).epsilon(1e-5));
  CHECK(job.summary()["examples"]["used"] == 10);

  const Series undivided = losses("--dropout 0.5 --packing true --per_device_train_batch_size 6");
  const Series divided =
      losses("--dropout 0.5 --packing true --per_device_train_batch_size 2 --gradient_accumulation_steps 3");
  CHECK(divided[0] == Approx(undivided[0]).epsilon(1e-6));
}

TEST_CASE("validation_split gives training and evaluation the same division") {
  const Job job;
  const RunConfig config = job.config(split("--validation_split 0.3 --packing true"));
  Recorder recorder;
  const Datasets sets = Inputs(config, recorder).datasets();
  CHECK(sets.train.examples.example_count() == 7);
  CHECK(sets.validation->examples.size() == 3);
  CHECK_THAT(recorder.log, mentions("holding out 3 of 10") && mentions("packing: 7 examples in 2 rows of 32 tokens"));
  CHECK(Inputs(config, recorder).dataset(Split::Validation).examples.fingerprint() ==
        sets.validation->examples.fingerprint());

  job.write("rows.jsonl", token_rows(1));
  CHECK_THROWS_WITH(Inputs(config, recorder).datasets(), mentions("validation_split needs two examples"));
}

TEST_CASE("pretraining cuts a text file into rows of max_length") {
  const Job job;
  const std::string text = "It was a long day.\n\nAnd then it was a longer night, with nothing in it but rain.\n";
  const RunConfig config =
      job.config({"--task", "pretrain", "--max_length", "8", "--train_file", job.write("a.txt", text)});
  Recorder recorder;
  Inputs inputs(config, recorder);
  const Dataset rows = inputs.datasets().train.examples;
  std::vector<TokenId> ids = inputs.tokenizer().encode(text);
  REQUIRE(rows.size() > 1);
  ids.resize(16);
  const Batch batch = collate(rows, {.examples = {0, 1}});
  CHECK(batch.input_ids == ids);
  CHECK(batch.lengths == std::vector<std::int32_t>{8, 8});
  CHECK_FALSE(inputs.used_chat_template());
}

TEST_CASE("a pretrained model learns its text and is saved to stop on the tokenizer's EOS") {
  const Job job;
  job.write("model/config.json", R"({"model_type": "llama", "vocab_size": 1024, "hidden_size": 16, "eos_token_id": 2,
                                     "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2})");
  job.write("model/tokenizer_config.json", R"({"eos_token": "<|endoftext|>"})");
  job.write("a.txt", "list the files\n\nshow the last lines of the log\n");
  train_in_process(job,
                   "--task pretrain --max_length 4 --max_steps 20 --train_file " + (job.path() / "a.txt").string());
  CHECK(job.series("loss").back() < 0.8 * job.series("loss").front());
  CHECK(nlohmann::json::parse(read_file(job.output() / "generation_config.json"))["eos_token_id"] ==
        nlohmann::json{2, 0});
}

TEST_CASE("a template whose answers end in no token of the tokenizer is refused unless the config names it") {
  const Job job;
  job.write("rows.jsonl", R"({"question": "Well?", "answer": "Yes"})");
  const auto file =
      job.write("model/chat_template.jinja", "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}");
  Recorder recorder;
  CHECK_THROWS_WITH(trainer::train(job.config(), recorder), mentions("will not stop"));
  trainer::train(job.config({"--chat_template_path", file}), recorder);
  CHECK_THAT(recorder.log, mentions("will not stop"));
}

TEST_CASE("the log names the chat template and its variables count whether or not the tokens are cached") {
  const Job job;
  job.write("rows.jsonl", R"({"question": "Well?", "answer": "Yes"})");
  job.write("model/chat_template.jinja", "{{ mood }}{% for m in messages %}{{ m.content ~ eos_token }}{% endfor %}");
  for (const std::string mood : {"calm", "calm", "glad"}) {
    RunConfig config = job.config();
    config.chat_template_kwargs = R"({"mood": ")" + mood + "\"}";
    Recorder recorder;
    Inputs inputs(config, recorder);
    const Example example = inputs.datasets().train.examples.example(0);
    CHECK(inputs.tokenizer().decode(example.input_ids).starts_with(mood + "Well?"));
    CHECK_THAT(recorder.log, mentions("chat template: ") && mentions("model/chat_template.jinja"));
    CHECK(inputs.trains_on_conversations());
    CHECK_FALSE(inputs.trains_on_plain_text());
  }
}

TEST_CASE("a token is untrained if its row of the head is zero or that of an unused token") {
  const Job job;
  job.write("model/tokenizer_config.json", R"({"eos_token": "<|endoftext|>"})");
  job.write("model/config.json", GENERATE(R"({"model_type": "gpt2", "vocab_size": 1030, "n_embd": 16, "n_layer": 1,
                                              "n_head": 2})",
                                          R"({"model_type": "llama", "vocab_size": 1030, "hidden_size": 16,
                                              "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2})"));
  const RunConfig config = job.config();
  Recorder recorder;
  Inputs inputs(config, recorder);
  const std::unique_ptr<CausalLm> model = inputs.trainable_model();
  constexpr TokenId kEnd = 1024;
  // Every matrix gets random rows, but for that of kEnd, which is `scale` times that of `source`.
  const auto is_untrained = [&](TokenId source, float scale) {
    for (const NamedParameter& named : model->parameters()) {
      named.parameter.set_initializer([=](const InitialValues& piece) {
        const bool is_end = piece.first == std::int64_t{kEnd} * 16;
        init::normal(is_end ? scale : 1)({1, is_end ? std::int64_t{source} * 16 : piece.first, piece.values});
      });
    }
    return trainer::is_untrained_token(*model, inputs.tokenizer(), kEnd);
  };
  CHECK_FALSE(is_untrained(kEnd, 1));
  CHECK(is_untrained(kEnd, 1e-12F));
  CHECK(is_untrained(1027, 1.01F));
  CHECK_FALSE(is_untrained(1027, 1.1F));
  CHECK_FALSE(is_untrained(inputs.tokenizer().eos_id().value(), 1));
}

TEST_CASE("the row of a token that ends answers trains apart if the base never trained it") {
  const Job job;
  job.write("rows.jsonl", R"({"question": "Well?", "answer": "Yes"})");
  train_in_process(job, "--max_steps 1 --save_dtype fp32");
  const RunConfig config =
      job.config({"--model_name_or_path", job.output(), "--from_scratch", "false", "--lora_r", "2"});
  const Runtime runtime;
  const auto load = [&](const std::optional<std::vector<TokenId>>& of_checkpoint = {}) {
    Recorder recorder;
    Inputs inputs(config, recorder);
    inputs.datasets();
    return trained_token_ids(*inputs.trainable_model(of_checkpoint));
  };
  CHECK(load().empty());

  std::string weights = read_file(job.output() / "model.safetensors");
  std::uint64_t header_size = 0;
  std::memcpy(&header_size, weights.data(), sizeof(header_size));
  std::fill(weights.begin() + static_cast<std::ptrdiff_t>(sizeof(header_size) + header_size), weights.end(), '\0');
  write_file(job.output() / "model.safetensors", weights);
  CHECK(load() == std::vector<TokenId>{0});
  CHECK(load(std::vector<TokenId>()).empty());

  const fp8train::Config of_library(job.path() / "job.yaml",
                                    {"--model_name_or_path", job.output(), "--from_scratch", "false", "--lora_r", "2"});
  LanguageModel early(runtime, of_library);
  const std::size_t parameters = early.module().parameters().size();
  early.load_data();
  CHECK(early.module().parameters().size() == parameters + 1);
  LanguageModel late(runtime, of_library);
  const Engine engine(runtime, late.module(), {});
  CHECK_THROWS_WITH(late.load_data(), mentions("answers end with <|endoftext|>") && mentions("before making"));
}

TEST_CASE("a model that has learned a chat stops at the end of its turn where padding is EOS") {
  const Job job;
  nlohmann::json tokenizer = nlohmann::json::parse(read_file(job.path() / "model/tokenizer.json"));
  nlohmann::json end = tokenizer["added_tokens"][0];
  const nlohmann::json eos = end["content"];
  constexpr TokenId kEndOfTurn = 1024;
  end.update({{"id", kEndOfTurn}, {"content", "<end>"}});
  tokenizer["added_tokens"].push_back(end);
  job.write("model/tokenizer.json", tokenizer.dump());
  job.write("model/config.json", R"({"model_type": "gpt2", "vocab_size": 1025, "n_positions": 32, "n_embd": 16,
                                     "n_layer": 1, "n_head": 2, "eos_token_id": 0, "pad_token_id": 0})");
  const nlohmann::json settings = {{"eos_token", eos},
                                   {"pad_token", eos},
                                   {"chat_template",
                                    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}"
                                    "{% if add_generation_prompt %}a:{% endif %}"}};
  job.write("model/tokenizer_config.json", settings.dump());
  job.write("rows.jsonl", R"({"question": "Well?", "answer": "Yes"})");
  train_in_process(job, "--max_steps 60 --dropout 0 --learning_rate 3e-2");

  const RunConfig config = job.config({"--model_name_or_path", job.output(), "--from_scratch", "false"});
  Recorder recorder;
  Inputs inputs(config, recorder);
  inputs.datasets();
  const std::optional<ChatTemplate>& chat = inputs.used_chat_template();
  REQUIRE(chat);
  CHECK(chat->end_of_turn() == kEndOfTurn);
  const Runtime runtime(config.runtime);
  trainer::RunningModel model(runtime, inputs.frozen_model(), {.precision = Precision::FP32});
  std::vector<TokenId> reply;
  const Generation generation = generate(
      model.model(), model.engine(), model.device(), chat->encode_prompt("Well?"),
      {.max_new_tokens = 8, .stop_tokens = {kEndOfTurn}, .on_token = [&](TokenId id) { reply.push_back(id); }});
  CHECK(inputs.tokenizer().decode(reply) == "Yes");
  CHECK(generation.stop_reason == StopReason::EndOfText);
}

}  // namespace
}  // namespace fp8train::test
