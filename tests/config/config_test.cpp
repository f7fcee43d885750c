#include "config/config.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <sstream>

#include "config/errors.hpp"
#include "config/keys.hpp"
#include "fp8train/error.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "trainer/plan.hpp"

namespace fp8train::config {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

RunConfig from_yaml(std::string_view text, const Words& overrides = {}) {
  const test::TempDir folder;
  return read_config(folder.write("run.yaml", text), overrides);
}

RunConfig from_words(const Words& words) { return read_config(std::nullopt, words); }

/// The message of the InputError, or nothing.
std::string refusal(std::string_view yaml, const Words& overrides = {}) {
  try {
    from_yaml(yaml, overrides);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

Words lines_of_message(const std::string& message) {
  Words lines;
  std::istringstream stream(message);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

TEST_CASE("an empty config has the documented defaults") {
  const RunConfig config = from_yaml("# nothing\n");
  CHECK(config.engine.learning_rate == 2e-5);
  CHECK(config.engine.schedule.type == ScheduleType::Cosine);
  CHECK(config.engine.opt_level == OptLevel::O3);
  CHECK(config.engine.fp8.exclude == Words{"lm_head"});
  CHECK(config.per_device_train_batch_size == 8);
  CHECK(!config.max_steps);
  CHECK(config_warnings(config).empty());
}

TEST_CASE("values are read as they were meant") {
  const RunConfig config = from_yaml(
      "\xEF\xBB\xBF---\r\nlearning_rate: 1e-5\r\nmax_steps: 5e8\r\nfp8:\r\n  opt_level: o2\r\nfp8.recipe: Delayed\r\n"
      "from_scratch: Yes\r\nshuffle: OFF\r\nloss_scaler: {mode: off}\r\nwarmup_steps: 1_000\r\nweight_decay: '+.5'\r\n"
      "seed: 18446744073709551615\r\nsample_prompts: 007\r\ndropout: ~\r\n---\r\n");
  CHECK(config.engine.learning_rate == 1e-5);
  CHECK(config.max_steps == 500'000'000);
  CHECK(config.engine.opt_level == OptLevel::O2);
  CHECK(config.engine.fp8.recipe == Recipe::Delayed);
  CHECK(config.from_scratch);
  CHECK(!config.shuffle);
  CHECK(config.engine.loss_scaler.mode == LossScaleMode::Off);
  CHECK(config.engine.schedule.warmup_steps == 1000);
  CHECK(config.engine.weight_decay == 0.5);
  CHECK(config.engine.seed == UINT64_MAX);
  CHECK(config.sample_prompts == Words{"007"});
  CHECK(!config.dropout);
}

TEST_CASE("a bad setting is refused with its file and line and key") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"learning_rte: 1", "run.yaml:2: unknown key 'learning_rte'; did you mean 'learning_rate'?"},
      {"opt_level: O2", "did you mean 'fp8.opt_level'?"},
      {"batch_size: 2", "'batch_size' is not supported; set 'per_device_train_batch_size'"},
      {"fp8:\n  recipee: current", "run.yaml:3: unknown key 'fp8.recipee'; did you mean 'fp8.recipe'?"},
      {"zzz: 1", "run.yaml:2: unknown key 'zzz'; it is not supported"},
      {"loss_scaler: true", "run.yaml:2: 'loss_scaler' takes no value of its own"},
      {"seed: 2", "run.yaml:2: seed is set twice, first at "},
      {"fp8.margin: 1\nfp8:\n  margin: 1", "run.yaml:4: fp8.margin is set twice"},
      {"learning_rate: 1e-5x", "run.yaml:2: learning_rate must be a number above 0, not '1e-5x'"},
      {"learning_rate: 0", "run.yaml:2: learning_rate must be"},
      {"learning_rate: .nan", "run.yaml:2: learning_rate must be"},
      {"weight_decay: inf", "run.yaml:2: weight_decay must be"},
      {"learning_rate:", "run.yaml:2: learning_rate has no value"},
      {"learning_rate: [1]", "run.yaml:2: learning_rate must be a number above 0, not a list"},
      {"adam_beta2: 1", "run.yaml:2: adam_beta2 must be a number from 0 to below 1"},
      {"max_steps: -2", "run.yaml:2: max_steps must be an integer from 1"},
      {"max_steps: 2.5", "run.yaml:2: max_steps must be an integer"},
      {"max_steps: 1e30", "run.yaml:2: max_steps must be at most"},
      {"zero_stage: 4", "run.yaml:2: zero_stage must be an integer from 0 to 3"},
      {"shuffle: maybe", "run.yaml:2: shuffle must be true or false"},
      {"precision: int8", "run.yaml:2: precision must be fp8, bf16, fp16 or fp32, not 'int8'"},
      {"fp8: {margin: hybrid}", "run.yaml:2: fp8.margin must be"},
      {"train_file: ''", "run.yaml:2: train_file has an empty item"},
      {"sample_prompts:\n- fine\n- Question: why?", "run.yaml:4: item 2 of sample_prompts is not a text"},
      {"fp8: &loop\n  fp8: *loop", "run.yaml:3: not valid YAML: an alias lies inside what it refers to"},
      {"threads: 1: 2", "run.yaml:2: not valid YAML"},
      {"---\nthreads: 1", "run.yaml:3: not valid YAML: a second document"},
      {"sample_prompts:\n- 'why?\nthreads: 1", "run.yaml:3: not valid YAML: a quote is never closed"},
      {"BF16: true", "run.yaml:2: 'bf16: true' is not what this run would do; remove it to train in FP8"},
      {"SEED: 2", "run.yaml:2: seed is set twice"},
      {"hub_token: secret", "set the variable HF_TOKEN"},
      {"output_dir: ~ann/runs", "run.yaml:2: output_dir starts with ~ann, but only ~/"},
      {"evaluation_strategy: steps", "set 'eval_steps'"},
      {"max_length: 8\nsequence_len: 8", "run.yaml:3: max_length is set twice"},
      {"validation_split: 0.1\nvalidation_file: a", "run.yaml:2: validation_split and validation_file ("},
      {"encoding: klingon", "run.yaml:2: encoding must be a name from 'iconv -l', such as windows-1252, not 'klingon'"},
      {"task: ppo", "run.yaml:2: task must be sft, pretrain, dpo or mnist"},
      {"loss_type: ipo", "run.yaml:2: loss_type cannot be ipo when task is sft"},
      {"loss_type: nll\ntask: dpo", "run.yaml:2: loss_type cannot be nll when task is dpo"},
      {"dataset_name: a/b\ntrain_file: a", "run.yaml:2: dataset_name and train_file ("},
      {"chat_template: chatml\nchat_template_path: a", "run.yaml:2: chat_template and chat_template_path ("},
      {"train_file_weights: [1, 2]\ntrain_file: a", "for each item of train_file, but has 2 for 1"},
      {"train_file_weights: [0]\ntrain_file: a", "run.yaml:2: train_file_weights must be a number above 0"},
      {"load_best_model_at_end: true", "run.yaml:2: load_best_model_at_end needs data to evaluate on"},
      {"early_stopping_patience: 2", "run.yaml:2: early_stopping_patience needs data to evaluate on"},
      {"validation_split: 1", "run.yaml:2: validation_split must be a number from 0 to below 1"},
      {"reduce_bucket_size: 0", "run.yaml:2: reduce_bucket_size must be an integer from 1"},
  };
  for (const auto& [line, message] : cases) CHECK_THAT(refusal("seed: 1\n" + line + "\n"), mentions(message));
}

TEST_CASE("DPO has defaults of its own, which give way to a key") {
  const RunConfig dpo = from_yaml("task: dpo");
  CHECK(dpo.engine.precision == Precision::BF16);
  CHECK(dpo.engine.learning_rate == 1e-6);
  CHECK(dpo.dropout == 0);
  CHECK(from_yaml("task: dpo", {"--lora_r", "8"}).engine.learning_rate == 1e-5);
  const RunConfig set = from_yaml("task: dpo\nprecision: fp8\nlearning_rate: 2e-5\ndropout: 0.1");
  CHECK(set.engine.precision == Precision::FP8);
  CHECK(set.engine.learning_rate == 2e-5);
  CHECK(set.dropout == 0.1);
  CHECK(changes_that_forbid_resuming(to_yaml(dpo), dpo).empty());
}

TEST_CASE("a file that is no config is refused") {
  CHECK_THAT(refusal("just words"), mentions("run.yaml:1: expected lines of 'key: value'"));
  CHECK_THAT(refusal(std::string(2'000'000, '#')), mentions("too large"));
  CHECK_THAT(refusal("seed: " + std::string(100'000, '[')), mentions("nested more than 32 levels"));
  CHECK_THAT(refusal(", seed: 1"), mentions("run.yaml:1"));
  CHECK_THAT(refusal(std::string("\xFF\xFE'\0a\0\n\0", 8)), mentions("a quote is never closed"));
  CHECK_THROWS_WITH(read_config("absent.yaml"), mentions("absent.yaml: cannot read it: No such file"));
  CHECK_THROWS_WITH(read_config(test::TempDir().path()), mentions("cannot read it"));
  CHECK_THROWS_WITH(read_config("/dev/zero"), mentions("too large"));
}

TEST_CASE("aliases work until they make a config too large") {
  CHECK(from_yaml("seed: &n 7\nmax_steps: *n").max_steps == 7);
  std::string nested = "a0: &a0 x\n";
  for (int level = 1; level < 30; ++level)
    nested += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}]\n", level, level - 1);
  CHECK_THAT(refusal(nested), mentions("the aliases make it too large"));
  CHECK_THAT(
      refusal("sample_prompts: [&a " + std::string(40'000, 'x') + fmt::format("{}]", fmt::join(Words(30, ", *a"), ""))),
      mentions("the aliases make it too large"));
}

TEST_CASE("a config is UTF-8 or what its byte order mark says") {
  const std::string latin = "sample_prompts: caf\xE9 noir\r\nseed: 3\r\n";
  std::string little;
  std::string big;
  for (const char c : latin) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  for (const std::string& bytes : {"\xFF\xFE" + little, "\xFE\xFF" + big}) {
    const RunConfig config = from_yaml(bytes);
    CHECK(config.sample_prompts == Words{"café noir"});
    CHECK_THAT(config.where("seed"), mentions("run.yaml:2"));
    CHECK(config_warnings(config).empty());
  }
  CHECK_THROWS_WITH(from_yaml(latin), mentions("run.yaml:1: this is not valid UTF-8"));
  CHECK_THROWS_WITH(from_yaml(little), mentions("run.yaml:1: there is a zero byte"));
}

TEST_CASE("other trainers' spellings set our keys") {
  const std::string theirs =
      "base_model: a/b\nsequence_len: 64\nmicro_batch_size: 2\nnum_epochs: 3\nsample_packing: true\nval_set_size: 0.1\n"
      "lr_scheduler: linear\noptimizer: adam\nlora_rank: 4\ntarget_modules: all-linear";
  const std::string ours =
      "model_name_or_path: a/b\nmax_length: 64\nper_device_train_batch_size: 2\nnum_train_epochs: 3\npacking: true\n"
      "validation_split: 0.1\nlr_scheduler_type: linear\noptim: adam\nlora_r: 4";
  CHECK(to_yaml(from_yaml(theirs)) == to_yaml(from_yaml(ours)));
  CHECK(from_words({"--max-seq-length", "32"}).max_length == 32);
  CHECK(from_yaml("optim: adam", {"--optim", "AdamW_torch_fused"}).engine.optimizer == Optimizer::AdamW);
  CHECK_THROWS_WITH(from_yaml("optim: adafactor"), mentions("must be adamw or adam, not 'adafactor'"));
}

TEST_CASE("every error of the file and the command line and the DeepSpeed file is in one message") {
  const test::TempDir folder;
  folder.write("ds.json", R"({"amp": {"enabled": true},
      "zero_optimization": {"stage": 9, "stgae": 1},
      "optimizer": {"type": "Lamb", "params": {"max_coeff": 1}},
      "gradient_clipping": 2})");
  const fs::path file = folder.write("run.yaml",
                                     "learning_rte: 1\nzero_stage: 7\nseed: [1]\nvalidation_split: 0.1\nthreads: 1\n"
                                     "threads: 2\n\"a\\nb\": 1\nmax_grad_norm: 1\ndeepspeed: ds.json");
  const Words expected = {"13 settings need a change",
                          "run.yaml:1: unknown key 'learning_rte'",
                          "run.yaml:2: zero_stage must be",
                          "run.yaml:3: seed must be",
                          "run.yaml:4: validation_split and validation_file",
                          "run.yaml:6: threads is set twice",
                          R"(run.yaml:7: unknown key 'a\nb')",
                          "command line: max_length has no value",
                          "command line: unknown key 'colour'",
                          "ds.json:1: amp.enabled would change the result",
                          "ds.json:2: zero_optimization.stage must be",
                          "ds.json:2: zero_optimization.stgae is not",
                          "ds.json:3: optimizer.type 'Lamb' is not supported",
                          "ds.json:4: gradient_clipping makes max_grad_norm 2"};
  Words lines;
  try {
    read_config(file, Words{"--colour", "red", "--max_length", "--validation_file", "v"});
  } catch (const ConfigError& error) {
    lines = lines_of_message(error.what());
  }
  REQUIRE(lines.size() == expected.size());
  for (std::size_t i = 0; i < lines.size(); ++i) CHECK_THAT(lines[i], mentions(expected[i]));
}

TEST_CASE("the number of keys and of errors that are shown has a limit") {
  std::string yaml;
  for (int i = 0; i < 1000; ++i) yaml += fmt::format("key{}: 1\n", i);
  CHECK(lines_of_message(refusal(yaml)).back() == "  and 800 more");
  CHECK_THAT(refusal(yaml + "seed: 1"), mentions("a config has at most 1000 keys"));
}

TEST_CASE("other trainers' keys pass where they ask for nothing or for what is done anyway") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"load_in_8bit: false\nmax_steps: -1\nneftune_noise_alpha:\nlabel_smoothing_factor: 0.0\nfsdp: []\n"
       "lr_scheduler_kwargs: {}\npush_to_hub: False\nreport_to: none\nwandb_project:\nbf16: auto\nfp16: false",
       ""},
      {"adapter:\nlora_r:\nlora_alpha:\nlora_target_modules:\nsave_steps:\nweight_decay:\ndeepspeed:\nspecial_tokens:\n"
       "resume_from_checkpoint:\ntensor_parallel_size: 1\ntrain_on_inputs: no\nchat_template: tokenizer_default",
       ""},
      {"fsdp: ''\nhub_model_id: ''\nuse_ray: false\nlora_bias: none\nroles_to_train: [assistant]\ntrain_on_eos: turn",
       ""},
      {"stage: sft\ndo_train: true\nfinetuning_type: lora\nlora_rank: 8\nlora_target: all\nfp8: true", "lora_r: 8"},
      {"use_peft: true\nlora_r: 4\nlora_target: q_proj, v_proj", "lora_r: 4\nlora_target_modules: [q_proj, v_proj]"},
      {"bf16: true\nprecision: bf16\neval_strategy: epoch\nsave_strategy: steps\nassistant_only_loss: true",
       "precision: bf16"},
      {"task: dpo\nstage: dpo\npref_beta: 0.2\npref_loss: sigmoid\nbf16: true", "task: dpo\nbeta: 0.2"},
      {"chat_template: tokenizer_default\nearly_stopping_patience: 0\nlora_modules_to_save:\nloss_type:", ""},
      {"revision_of_model: v1\nval_size: 0.1\noptim: paged_adamw_32bit", "model_revision: v1\nvalidation_split: 0.1"},
  };
  for (const auto& [theirs, ours] : cases) {
    INFO(theirs);
    CHECK(to_yaml(from_yaml(theirs)) == to_yaml(from_yaml(ours)));
    CHECK(config_warnings(from_yaml(theirs)).empty());
  }
  CHECK(!from_yaml("max_steps: 5\nload_in_4bit: true", {"--max_steps", "-1", "--load_in_4bit", "false"}).max_steps);
}

TEST_CASE("other trainers' keys that leave the result alone are named in one warning") {
  const RunConfig config = from_yaml(
      "wandb_project: p\nflash_attention: true\ntf32: false\ngradient_checkpointing_kwargs: {use_reentrant: false}\n"
      "special_tokens: {pad_token: x}\nnever_heard_of:");
  CHECK(to_yaml(config) == to_yaml(from_yaml("")));
  CHECK(config_warnings(config) ==
        Words{"these keys of other trainers have no effect here: wandb_project, flash_attention, "
              "gradient_checkpointing_kwargs, special_tokens.pad_token, never_heard_of"});
}

TEST_CASE("other trainers' keys that would change the result are refused with advice") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"load_in_8bit: true", "'load_in_8bit' is not supported"},
      {"dataset: a", "'dataset' is not supported; name a hub data set in 'dataset_name'"},
      {"metric_for_best_model: f1\nload_best_model_at_end: true\nval_size: 0.1", "compared by their loss"},
      {"pref_ftx: 0.1\ntask: dpo", "'pref_ftx' is not supported"},
      {"pref_loss: orpo\ntask: dpo", "'pref_loss: orpo' is not supported"},
      {"chat_template: llama3", "name a Jinja file in 'chat_template_path'"},
      {"datasets:\n- path: a/b", "'datasets' is not supported"},
      {"stage: dpo", "write 'task: dpo'"},
      {"stage: kto", "'stage: kto' is not supported"},
      {"adapter: qlora\nlora_r: 8", "'adapter: qlora' is not supported"},
      {"optimizer: adamw_8bit", "other optimizers are not supported"},
      {"lr_scheduler_kwargs: {min_lr: 1}", "'lr_scheduler_kwargs' is not supported"},
      {"special_tokens: {pad_token: x, eos_token: y}", "'special_tokens.eos_token' is not supported"},
      {"plugins: [axolotl.integrations.liger.LigerPlugin, mine]", "'plugins' is not supported"},
      {"completion_only_loss: false", "'completion_only_loss: false' is not supported"},
      {"enable_thinking: false", "set it under 'chat_template_kwargs'"},
      {"use_peft: true", "set 'lora_r'"},
      {"use_peft: false\nlora_r: 8", "remove 'lora_r' to train every weight"},
      {"adapter:\nlora_r: 8", "remove 'lora_r' to train every weight"},
      {"lora_target_linear: true\nlora_r: 8\nlora_target_modules: q_proj", "remove 'lora_target_modules'"},
      {"stage: pt", "write 'task: pretrain'"},
      {"fp8: false", "write 'precision: bf16'"},
      {"fp16: true\nprecision: bf16", "'fp16: true' is not what this run would do"},
      {"save_strategy: epoch", "replace it by 'save_steps'"},
      {"neat_packing: true", "write 'packing: true'"},
      {"liger_use_token_scaling: true", "the loss is the cross-entropy"},
      {"roles_to_train: [user]", "only assistant turns"},
      {"data_seed: 0", "'data_seed: 0' is not supported"},
      {"shufle: false", "did you mean 'shuffle'?"},
      {"fp8.exlude:", "did you mean 'fp8.exclude'?"},
      {"lr: 1", "did you mean 'learning_rate'?"},
  };
  for (const auto& [yaml, message] : cases) {
    INFO(yaml);
    CHECK_THAT(refusal(yaml), mentions("run.yaml:1: ") && mentions(message) && !mentions("\n"));
  }
  CHECK_THAT(refusal("hub_token: hf_secret"), mentions("HF_TOKEN") && !mentions("hf_secret"));
  for (const char* name :
       {"lora_bias", "eval_split", "max_new_tokens", "save_first_step", "adam_beta3", "min_lr", "env"})
    CHECK_THAT(refusal(fmt::format("{}: 3", name)), mentions("not supported") && !mentions("did you mean"));
}

TEST_CASE("a tab or a non-breaking space or a Markdown fence is named") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"fp8:\n\trecipe: delayed\nseed: 1", "run.yaml:2: this line is indented by a tab"},
      {"sample_prompts:\n\t- a\nseed: 1", "run.yaml:2: this line is indented by a tab"},
      {"seed:\u00A01\nthreads: 1", "run.yaml:1: this line has a non-breaking space"},
      {"fp8:\n\u00A0\u00A0recipe: delayed", "run.yaml:2: this line has a non-breaking space"},
      {"output_dir: \u00A0out", "run.yaml:1: this line has a non-breaking space"},
      {"seed: 1\u00A0# lucky", "run.yaml:1: this line has a non-breaking space"},
      {"seed: 1\n```", "run.yaml:2: this line is a Markdown fence"},
  };
  for (const auto& [yaml, message] : cases) CHECK_THAT(refusal(yaml), mentions(message) && !mentions("\n"));
  CHECK_THAT(refusal("```yaml\nsed: 1\n```\n"), mentions("3 settings") && mentions("run.yaml:2: unknown key 'sed'"));
  CHECK(from_yaml("sample_prompts:\n- Qui\u00A0?\n- '\u00A0a'\n- |\n  ```\n  \tkey: 1\n").sample_prompts ==
        Words{"Qui\u00A0?", "\u00A0a", "```\n\tkey: 1\n"});
}

TEST_CASE("keys may have any letter case") {
  CHECK(to_yaml(from_yaml("Learning_Rate: 1\nFP8:\n  Margin: 2\nNUM_EPOCHS: 3", {"--Seed", "4"})) ==
        to_yaml(from_yaml("learning_rate: 1\nfp8.margin: 2\nnum_train_epochs: 3\nseed: 4")));
}

TEST_CASE("null on the command line clears a list as it does in a file") {
  const RunConfig config =
      from_yaml("validation_file: a\nsample_prompts: b", {"--validation_file", "null", "--sample_prompts=null"});
  CHECK(config.validation_file.empty());
  CHECK(config.sample_prompts.empty());
}

TEST_CASE("a memory key is auto unless it is set") {
  const RunConfig config =
      from_yaml("offload_optimizer: false\noffload_param: true\ngradient_checkpointing:", {"--offload_param", "Auto"});
  CHECK(value_of(config, "gradient_checkpointing") == "auto");
  CHECK(value_of(config, "offload_optimizer") == "false");
  CHECK(value_of(config, "offload_param") == "auto");
  CHECK(changes_that_forbid_resuming(to_yaml(config), from_words({"--activation_offloading"})).empty());

  const EngineOptions engine = trainer::engine_options(from_words({"--activation_offloading"}), {});
  CHECK((engine.activation_offloading && engine.gradient_checkpointing));
  CHECK_FALSE((engine.offload_optimizer || engine.offload_param));

  CHECK_THAT(refusal("gradient_checkpointing: false\nactivation_offloading: true"),
             mentions("run.yaml:2: activation_offloading moves the inputs of recomputed blocks") &&
                 mentions("run.yaml:1) is false"));
  CHECK_THAT(refusal("gradient_checkpointing: offload"),
             mentions("auto, true or false") && mentions("'activation_offloading: true'"));
}

TEST_CASE("a checkpoint is chosen by a word or a path") {
  const auto chosen = [](const std::string& word) {
    return from_yaml(to_yaml(from_words({"--resume_from_checkpoint", word}))).resume_from_checkpoint;
  };
  for (const char* word : {"auto", "True"}) CHECK((chosen(word).enabled && !chosen(word).path));
  for (const char* word : {"false", "none", "null"}) CHECK(!chosen(word).enabled);
  CHECK(chosen("out/checkpoint-5").path == fs::current_path() / "out/checkpoint-5");
}

TEST_CASE("only some keys may change when a run resumes") {
  const std::string first = "model_name_or_path: a/b\ntrain_file: a.jsonl\nmax_steps: 5\nweight_decay: 0.1";
  const auto changes = [&](const Words& overrides) {
    return changes_that_forbid_resuming(to_yaml(from_yaml(first)), from_yaml(first, overrides));
  };
  CHECK(
      changes({"--max_steps=9", "--zero_stage=3", "--threads=1", "--device=cpu", "--logging_steps=2", "--save_steps=1",
               "--output_dir=b", "--gradient_accumulation_steps=2", "--per_device_train_batch_size=4"})
          .empty());
  CHECK(changes({"--lr_gamma=0.5"}).empty());  // It has no effect in either run.
  CHECK(changes({"--seed=7", "--dropout=0"}) == Words{"dropout was unset and is now 0", "seed was 42 and is now 7"});
  CHECK(changes({"--fp8.opt_level=O1"}) == Words{"fp8.opt_level was O3 and is now O1"});
  CHECK(changes({"--model_name_or_path=a/c"}).size() == 1);
}

TEST_CASE("the command line overrides the file") {
  const RunConfig config = from_yaml("learning_rate: 1\nmax_steps: 5\nseed: 3\nfp8: {exclude: [a]}",
                                     {"--learning-rate", "1e-5", "--fp8.opt_level=O4", "--max_steps", "null",
                                      "--from_scratch", "--fp8.exclude", "[]", "--sample_prompts=a=b", "c"});
  CHECK(config.engine.learning_rate == 1e-5);
  CHECK(config.engine.opt_level == OptLevel::O4);
  CHECK(!config.max_steps);
  CHECK(config.engine.seed == 3);
  CHECK(config.from_scratch);
  CHECK(config.engine.fp8.exclude.empty());
  CHECK(config.sample_prompts == Words{"a=b", "c"});
  CHECK(from_words({"--fp8.exclude", "[h.0, lm_head]"}).engine.fp8.exclude == Words{"h.0", "lm_head"});
  CHECK(from_words({"--sample_prompts", "[user] Hi [bot]"}).sample_prompts == Words{"[user] Hi [bot]"});
}

TEST_CASE("a bad override is refused with its key") {
  CHECK_THAT(refusal("", {"--seed", "-1"}), mentions("command line: seed must be an integer from 0, not '-1'"));
  CHECK_THAT(refusal("", {"--seed"}), mentions("seed has no value"));
  CHECK_THAT(refusal("", {"--seed", "1", "2"}), mentions("seed takes one value"));
  CHECK_THAT(refusal("", {"--seed", "1", "--seed=1"}), mentions("seed is set twice"));
  CHECK_THAT(refusal("", {"--sed", "1"}), mentions("did you mean 'seed'?"));
  CHECK_THAT(refusal("", {"seed=1"}), mentions("unexpected 'seed=1'"));
}

TEST_CASE("paths start from the file that has them but output_dir from the working directory") {
  const test::TempDir folder;
  folder.write("sub/owner/model/config.json", "{}");
  const fs::path file = folder.write(
      "sub/run.yaml", "model_name_or_path: owner/model\ntrain_file: [a b.jsonl, ./é.jsonl]\noutput_dir: out");
  const RunConfig config = read_config(file, Words{"--validation_file", "v.jsonl"});
  CHECK(config.model_name_or_path == folder.path() / "sub/owner/model");
  CHECK(config.train_file == std::vector{folder.path() / "sub/a b.jsonl", folder.path() / "sub/é.jsonl"});
  CHECK(config.validation_file == std::vector{fs::current_path() / "v.jsonl"});
  CHECK(config.output_dir == fs::current_path() / "out");
  CHECK(from_yaml("model_name_or_path: owner/model").model_name_or_path == "owner/model");
  CHECK(fs::path(from_yaml("model_name_or_path: ./absent").model_name_or_path).is_absolute());
}

TEST_CASE("a tilde is the home folder") {
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home == '\0') SKIP_TEST("HOME is not set");
  CHECK(from_yaml("output_dir: ~/runs").output_dir == (fs::path(home) / "runs").lexically_normal());
}

TEST_CASE("a setting without effect gets one warning") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"warmup_steps: 5\nlr_scheduler_type: constant", "run.yaml:1: warmup_steps has no effect"},
      {"warmup_ratio: 0.1\nwarmup_steps: 5", "warmup_ratio has no effect"},
      {"num_train_epochs: 1\nmax_steps: 5", "num_train_epochs has no effect"},
      {"lr_gamma: 0.5", "lr_gamma has no effect"},
      {"precision: bf16\nfp8.opt_level: O3", "run.yaml:2: fp8.opt_level has no effect"},
      {"fp8.amax_history_len: 64", "fp8.recipe is not delayed"},
      {"loss_scaler.initial_scale: 8", "loss_scaler.initial_scale has no effect"},
      {"eval_steps: 5", "there is no validation_file"},
  };
  for (const auto& [yaml, message] : cases) {
    const Words warnings = config_warnings(from_yaml(yaml));
    REQUIRE(warnings.size() == 1);
    CHECK_THAT(warnings[0], mentions(message));
  }
  CHECK(config_warnings(from_yaml("precision: fp16\nloss_scaler.initial_scale: 8\nwarmup_steps: 5")).empty());
}

TEST_CASE("a written config reads back with every value intact") {
  const Words prompts = {"a \"b\": \\c\n\td\x1b é #", "null", " - [x]"};
  RunConfig config =
      from_words({"--model_name_or_path", "owner/model", "--train_file", "a b.jsonl", "c:d.jsonl", "--output_dir",
                  "null", "--learning_rate", "1e-5", "--weight_decay", "0.30000000000000004", "--max_steps", "7",
                  "--loss_scaler.mode", "off", "--fp8.exclude", "*", "--save_dtype", "fp16"});
  config.sample_prompts = prompts;
  const RunConfig again = from_yaml(to_yaml(config));
  for (const Key& key : all_keys(config)) CHECK(value_of(again, key.name) == value_of(config, key.name));
  CHECK(again.sample_prompts == prompts);
  CHECK(again.engine.weight_decay == 0.1 + 0.2);
  CHECK(config_warnings(again).empty());
  CHECK_THAT(to_yaml(config), mentions("learning_rate: 1.0e-05\n"));
}

TEST_CASE("the plan rounds fractions up") {
  CHECK(trainer::make_plan(from_words({"--num_train_epochs", "2.5"}), 3).total_steps == 8);
  CHECK(trainer::make_plan(from_words({"--num_train_epochs", "1e-9"}), 3).total_steps == 1);
  CHECK(trainer::make_plan(from_words({"--max_steps", "100", "--warmup_ratio", "0.07"}), 3).warmup_steps == 7);
  CHECK(trainer::make_plan(from_words({"--max_steps", "10", "--warmup_ratio", "0.11"}), 3).warmup_steps == 2);
  const RunConfig endless_warmup = from_words({"--warmup_steps", "3"});
  CHECK_THAT(trainer::plan_warnings(endless_warmup, trainer::make_plan(endless_warmup, 3)).at(0),
             mentions("warmup_steps covers all 3"));
  CHECK(trainer::plan_warnings(endless_warmup, trainer::make_plan(endless_warmup, 4)).empty());
}

TEST_CASE("a number of steps below 1 is a share of the run") {
  const RunConfig config =
      from_yaml("max_steps: 100\nwarmup_steps: 0.07\nlogging_steps: 1e-5\neval_steps: 0.255\nsave_steps: .5");
  for (const RunConfig& read : {config, from_yaml(to_yaml(config))}) {
    const trainer::RunPlan plan = trainer::make_plan(read, 3);
    CHECK(trainer::engine_options(read, plan).schedule.warmup_steps == 7);
    CHECK(plan.logging_steps == 1);
    CHECK(plan.eval_steps == 26);
    CHECK(plan.save_steps == 50);
  }
  const trainer::RunPlan replaced =
      trainer::make_plan(from_yaml(to_yaml(config), {"--save_steps=0", "--eval_steps=null", "--warmup_steps=1.0"}), 3);
  CHECK(replaced.save_steps == 0);
  CHECK(replaced.eval_steps == 3);
  CHECK(replaced.warmup_steps == 1);
  for (const char* bad : {"1.5", "-0.1", "nan"})
    CHECK_THAT(refusal("", {"--save_steps", bad}), mentions("or a share of the run below 1"));
}

TEST_CASE("the chat template's variables keep their types and their order") {
  const std::string json =
      R"({"think": false, "day": "26 Jul", "id": "7", "more": [1, -2.5e-3, null, {"é": "a\n\""}]})";
  const RunConfig config = from_yaml(
      "chat_template_kwargs:\n  think: No\n  day: 26 Jul\n  id: '7'\n  more: [1, -2.5e-3, ~, {é: \"a\\n\\\"\"}]");
  CHECK(config.chat_template_kwargs == json);
  CHECK(from_yaml(to_yaml(config)).chat_template_kwargs == json);
  CHECK(from_words({"--chat_template_kwargs", json}).chat_template_kwargs == json);
  CHECK(from_words({"--chat_template_kwargs={a: true}"}).chat_template_kwargs == R"({"a": true})");
  CHECK(from_yaml(to_yaml(config), {"--chat_template_kwargs", "{}"}).chat_template_kwargs.empty());
  for (const char* bad : {"think", "{a: 1", "{a: 1, a: 2}", "{a: \xFF}"})
    CHECK_THAT(refusal("", {"--chat_template_kwargs", bad}), mentions("chat_template_kwargs must be a mapping"));
}

TEST_CASE("a saved config without a key resumes at that key's default") {
  const std::string saved = "model_name_or_path: a/b";
  CHECK(changes_that_forbid_resuming(saved, from_yaml(saved, {"--save_minutes=1"})).empty());
  CHECK(changes_that_forbid_resuming(saved, from_yaml(saved, {"--encoding=cp1252"})).empty());
  CHECK(changes_that_forbid_resuming(saved, from_yaml(saved, {"--model_revision=v2"})) ==
        Words{"model_revision was main and is now v2"});
}

TEST_CASE("a saved config opens no other file") { CHECK_NOTHROW(saved_config("deepspeed: absent.json")); }

TEST_CASE("every shipped config loads without a warning and names files that exist") {
  int count = 0;
  for (const auto& entry : fs::directory_iterator(test::source_path("configs"))) {
    if (entry.path().extension() != ".yaml") continue;
    INFO(entry.path());
    const RunConfig config = read_config(entry.path());
    CHECK(config_warnings(config).empty());
    ++count;
    if (!config.task.is_language_model || config.dataset_name) continue;
    CHECK(fs::exists(config.train_file.at(0)));
    CHECK(fs::exists(config.validation_file.at(0)));
    for (const std::string& prompt : config.sample_prompts)
      CHECK(read_file(config.train_file[0]).find(prompt) == std::string::npos);
  }
  CHECK(count >= 6);
}

TEST_CASE("the committed reference page is the generated one") {
  INFO("run: build/bin/fp8train --config-reference > docs/config.md");
  CHECK(read_file(test::source_path("docs/config.md")) == config_reference());
}

}  // namespace
}  // namespace fp8train::config
