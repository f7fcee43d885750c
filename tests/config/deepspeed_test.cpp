#include <fmt/core.h>

#include <cmath>

#include "config/keys.hpp"
#include "fp8train/error.hpp"
#include "optim/schedule.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "trainer/plan.hpp"

namespace fp8train::config {
namespace {

using Words = std::vector<std::string>;

/// The config of a job on two ranks. `members` is the JSON between the outer braces.
RunConfig with_file(const std::string& members, const std::string& yaml = "") {
  const test::TempDir folder;
  folder.write("ds.json", "{" + members + "}");
  return fitted_to_job(read_config(folder.write("run.yaml", yaml + "\ndeepspeed: ds.json")), 2);
}

RunConfig from_yaml(const std::string& yaml) {
  const test::TempDir folder;
  return read_config(folder.write("run.yaml", yaml));
}

/// Every value, without the DeepSpeed file's name.
std::string values_of(RunConfig config) {
  config.deepspeed.reset();
  config.output_dir = "/";
  return to_yaml(config);
}

struct Case {
  std::string json;
  std::string yaml;
  std::string expected;
};

TEST_CASE("a DeepSpeed file equals the keys that it stands for") {
  const std::string micro = "per_device_train_batch_size: ";
  const std::string accumulation = "gradient_accumulation_steps: ";
  const std::vector<Case> cases = {
      {"", "", ""},
      {R"("train_batch_size": 12)", "", micro + "6"},
      {R"("train_batch_size": 12)", micro + "2", accumulation + "3"},
      {R"("train_batch_size": 12, "gradient_accumulation_steps": 3)", "", micro + "2\n" + accumulation + "3"},
      {R"("train_batch_size": "auto", "train_micro_batch_size_per_gpu": 3.0)", "", micro + "3"},
      {R"("gradient_clipping": "auto", "steps_per_print": Infinity)", "max_grad_norm: 3", "console_steps: 0"},
      {R"("gradient_clipping": 0.5, "steps_per_print": 20)", "max_grad_norm: 5e-1", "console_steps: 20"},
      {R"("msamp": {"enabled": true})", "", "fp8.opt_level: O1"},
      {R"("msamp": {"enabled": true})", "fp8.opt_level: O4", ""},
      {R"("msamp": {"enabled": false, "opt_level": "O2"})", "", "precision: bf16"},
      {R"("msamp": {"enabled": false}, "bf16": {"enabled": "auto"})", "precision: fp16", ""},
      {R"("msamp": {"enabled": false}, "bf16": {"enabled": false}, "fp16": {"enabled": false})", "", "precision: fp32"},
      {R"("fp16": {"enabled": false, "loss_scale": 8})", "", ""},
      {R"("bf16": {"enabled": true, "loss_scale": 8, "hysteresis": 2}, "fp16": {"opt_level": "O2"})", "", ""},
      {R"("_comment": "for 8 GPUs", "tensor_parallel": {"autotp_size": 1})", "", ""},
      {R"("fp16": {"enabled": true, "loss_scale": 8, "hysteresis": 3})", "",
       "fp8.compute_dtype: fp16\nloss_scaler: {mode: static, initial_scale: 8}"},
      {R"("fp16": {"enabled": "auto", "loss_scale": 0, "initial_scale_power": 32, "loss_scale_window": 7, "min_loss_scale": 4})",
       "precision: fp16", "loss_scaler: {initial_scale: 4294967296, growth_interval: 7, hysteresis: 2, min_scale: 4}"},
      {R"("optimizer": {"type": "Adam", "params": {"betas": [0.8, 0.9], "eps": 1e-6, "weight_decay": 3e-7}})", "",
       "learning_rate: 1e-3\nadam_beta1: 0.8\nadam_beta2: 0.9\nadam_epsilon: 1e-6\nweight_decay: 3e-7\n"
       "lr_scheduler_type: constant"},
      {R"("optimizer": {"type": "Adam", "params": {"lr": "auto", "betas": "auto", "adam_w_mode": false}})", "",
       "optim: adam"},
      {R"("scheduler": {"type": "WarmupLR"})", "", "lr_scheduler_type: warmup_lr\nwarmup_steps: 1000"},
      {R"("scheduler": {"type": "WarmupLR", "params": {"warmup_min_lr": "auto", "warmup_num_steps": "auto"}})",
       "warmup_ratio: 0.1", "lr_scheduler_type: warmup_lr"},
      {R"("optimizer": {"type": "AdamW", "params": {"lr": 9}}, "scheduler": {"type": "WarmupDecayLR", "params": {
          "warmup_min_lr": 0.125, "warmup_max_lr": 0.5, "warmup_num_steps": 5, "total_num_steps": 9, "warmup_type": "linear"}})",
       "",
       "lr_scheduler_type: warmup_decay_lr\nlearning_rate: 0.5\nwarmup_min_ratio: 0.25\nwarmup_steps: "
       "5\nlr_decay_steps: 9\nwarmup_type: linear"},
      {R"("scheduler": {"type": "WarmupCosineLR", "params": {"warmup_min_ratio": 0.1, "cos_min_ratio": 0.2}})",
       "warmup_steps: 4", "lr_scheduler_type: warmup_cosine_lr\nwarmup_min_ratio: 0.1\ncos_min_ratio: 0.2"},
      {R"("zero_optimization": {"stage": 2, "reduce_bucket_size": 5e8, "cpu_offload": true})", "",
       "zero_stage: 2\nreduce_bucket_size: 500000000\noffload_optimizer: true"},
      {R"("zero_optimization": {"offload_param": {"device": "cpu"}, "offload_optimizer": {"device": "none"}})", "",
       "offload_param: true\noffload_optimizer: false"},
      {R"("zero_optimization": {"cpu_offload_params": true})", "", "offload_param: true"},
      {R"("zero_optimization": true, "amp": {"enabled": false, "opt_level": "O1"}, "scheduler": null)", "",
       "zero_stage: 1"},
      {"\r\n\t// Don't \"clip\r\n\t\"gradient_clipping\":0,/* x\n*/\"wandb\":{\"team\":\"a//b\\\"#\"},\r\n", "",
       "max_grad_norm: 0"},
  };
  for (const auto& [json, yaml, expected] : cases) {
    INFO(json);
    const RunConfig config = with_file(json, yaml);
    CHECK(values_of(config) == values_of(from_yaml(fmt::format("{}\n{}", yaml, expected))));
    CHECK(values_of(from_yaml(to_yaml(config))) == values_of(config));  // By now the file is gone.
    CHECK(values_of(fitted_to_job(config, 2)) == values_of(config));
  }
}

TEST_CASE("what a DeepSpeed file leaves out has DeepSpeed's default") {
  const auto optimizer = [](const std::string& params) {
    return R"("optimizer": {"type": "Adam", "params": {"lr": 0.5)" + params + "}}";
  };
  const auto scheduler = [&](const std::string& type) {
    return optimizer("") + R"(, "scheduler": {"type": ")" + type + "\"}";
  };
  const auto schedule_beside = [&](const std::string& yaml) {
    return with_file(optimizer(""), yaml).engine.schedule.type;
  };
  CHECK(schedule_beside("") == ScheduleType::Constant);
  CHECK(schedule_beside("warmup_ratio: 0.1") == ScheduleType::ConstantWithWarmup);
  CHECK(schedule_beside("lr_scheduler_type: linear") == ScheduleType::Linear);

  const RunConfig decaying = with_file(scheduler("WarmupDecayLR"));
  CHECK(decaying.engine.learning_rate == 0.001);
  CHECK_THAT(config_warnings(decaying).at(0), mentions("no warmup_max_lr, so the peak rate is 0.001"));
  CHECK(with_file(scheduler("WarmupLR")).engine.learning_rate == 0.5);
  CHECK(with_file(scheduler("WarmupCosineLR")).engine.learning_rate == 0.5);

  CHECK(with_file(optimizer(R"(, "torch_adam": true)")).engine.weight_decay == 0.01);
  for (const char* params : {"", R"(, "torch_adam": false)", R"(, "torch_adam": true, "weight_decay": 0)",
                             R"(, "torch_adam": true, "adam_w_mode": false)"})
    CHECK(with_file(optimizer(params)).engine.weight_decay == 0);

  CHECK(config_warnings(with_file(R"("comms_config": {"verbose": true})")).at(0).ends_with("here: comms_config"));
}

TEST_CASE("a checkpoint that differs from a DeepSpeed file's default is told how to go on") {
  const std::string adam = R"("optimizer": {"type": "AdamW", "params": {"lr": 0.5, "torch_adam": true}})";
  const std::string decay = adam + R"(, "scheduler": {"type": "WarmupDecayLR"})";
  const std::vector<Case> cases = {
      {adam, "learning_rate: 0.5\nweight_decay: 0.01", "--lr_scheduler_type cosine"},
      {adam, "learning_rate: 0.5\nlr_scheduler_type: constant", "--weight_decay 0"},
      {decay, "learning_rate: 0.5\nweight_decay: 0.01\nlr_scheduler_type: warmup_decay_lr\nwarmup_steps: 1000",
       "--learning_rate 0.5"},
  };
  for (const auto& [json, saved, advice] : cases) {
    const Words changes = changes_that_forbid_resuming(saved, with_file(json));
    REQUIRE(changes.size() == 1);
    CHECK_THAT(changes[0], mentions("(pass " + advice + " to go on as before)"));
    const std::string as_yaml = advice.substr(2).insert(advice.find(' ') - 2, ":");
    CHECK(changes_that_forbid_resuming(saved, with_file(json, as_yaml)).empty());
  }
}

TEST_CASE("a DeepSpeed file that cannot be followed is refused with its line and key") {
  const std::vector<Case> cases = {
      {R"("gradient_clipping": 2)", "max_grad_norm: 1", "ds.json:2: gradient_clipping makes max_grad_norm 2, but "},
      {R"("gradient_clipping": 2)", "max_grad_norm: 1", "run.yaml:1 sets it to 1"},
      {R"("msamp": {"enabled": false})", "precision: fp8", "msamp.enabled makes precision bf16"},
      {R"("fp16": {"enabled": true})", "precision: bf16", "fp16.enabled makes precision fp16"},
      {R"("bf16": {"enabled": false})", "fp8.compute_dtype: bf16", "bf16.enabled makes fp8.compute_dtype fp32"},
      {R"("fp16": {"enabled": true}, "bf16": {"enabled": true})", "", "both true"},
      {R"("scheduler": {"type": "WarmupLR"})", "lr_scheduler_type: cosine", "makes lr_scheduler_type warmup_lr"},
      {R"("scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 5}})", "warmup_ratio: 0.1", "warmup_ratio"},
      {R"("train_batch_size": 7)", "", "ds.json:2: train_batch_size is 7, which is not a multiple of 2 ranks"},
      {R"("train_batch_size": 8)", "per_device_train_batch_size: 8", "not a multiple of 2 ranks × micro-batch 8"},
      {R"("train_batch_size": 8, "gradient_accumulation_steps": 1)", "per_device_train_batch_size: 2",
       "is not 2 ranks"},
      {R"("train_batch_size": 0)", "", "train_batch_size must be an integer from 1"},
      {R"("gradient_clipping": NaN)", "", "gradient_clipping must be a number"},
      {R"("steps_per_print": [])", "", "steps_per_print must be a number from 0, not a list"},
      {R"("zero_optimization": {"stage": 4})", "", "zero_optimization.stage must be an integer from 0 to 3"},
      {R"("zero_optimization": {"stgae": 1})", "", "ds.json:2: zero_optimization.stgae is not a DeepSpeed key"},
      {R"("zero_optimization": {"offload_param": {"device": "nvme"}})", "",
       "offload_param.device 'nvme' is not supported"},
      {R"("zero_optimization": {"zero_quantized_weights": true})", "",
       "zero_quantized_weights would change the result"},
      {R"("amp": {"enabled": true})", "", "amp.enabled would change the result"},
      {R"("sparse_attention": {"mode": "fixed"})", "", "sparse_attention.mode would change the result"},
      {R"("tensor_parallel": {"autotp_size": 2})", "", "autotp_size would change the result"},
      {R"("optimizer": {"type": "Lamb"})", "", "optimizer.type 'Lamb' is not supported"},
      {R"("optimizer": {"params": {"lr": 1}})", "", "optimizer must be an object with a type"},
      {R"("optimizer": {"type": "Adam", "params": {"betas": 0.9}})", "", "betas must be a list of two numbers"},
      {R"("scheduler": {"type": "OneCycle"})", "", "scheduler.type 'OneCycle' is not supported"},
      {R"("scheduler": {"type": "WarmupLR", "params": {"warmup_min_lr": 1}})", "", "must not be above the peak rate"},
      {R"("steps_per_print": 1, "steps_per_print": 1)", "", "steps_per_print is set twice"},
      {R"("steps_per_print": 1 "dump_state": true)", "", "ds.json:2: invalid JSON"},
      {"\u00A0\u00A0\"dump_state\": true", "", "ds.json:2: this line has a non-breaking space"},
      {R"("steps_per_print" 1)", "", "ds.json:2: invalid JSON"},
      {R"("aio": )" + std::string(100, '[') + std::string(100, ']'), "", "nested more than 32 levels"},
      {R"("aio": &a {"b": *a})", "", "an alias lies inside what it refers to"},
  };
  for (const auto& [json, yaml, message] : cases) {
    INFO(json);
    CHECK_THROWS_AS(with_file('\n' + json, yaml), InputError);
    CHECK_THROWS_WITH(with_file('\n' + json, yaml), mentions(message));
  }
}

TEST_CASE("a DeepSpeed file has a config's limit on size") {
  CHECK_THROWS_WITH(with_file(std::string(2'000'000, ' ')), mentions("ds.json: too large"));
}

TEST_CASE("a DeepSpeed file's keys without effect are listed in one warning") {
  const std::string json = R"("wandb": {"enabled": true, "team": "a"}, "msamp": {"use_te": true},
      "zero_optimization": {"stage": 3, "stage3_max_reuse_distance": 1e9, "offload_param": {"device": "cpu"}})";
  const Words warnings = config_warnings(with_file(json));
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].ends_with("no effect here: wandb, msamp.use_te, zero_optimization.stage3_max_reuse_distance"));
}

TEST_CASE("a DeepSpeed file settles a memory key that is auto, and conflicts with one that is set") {
  const std::string json = R"("zero_optimization": {"offload_param": {"device": "cpu"}})";
  CHECK(with_file(json, "offload_param: auto").memory.offload_param == true);
  CHECK_THROWS_WITH(with_file(json, "offload_param: false"), mentions("makes offload_param true"));
  const std::string off = R"("zero_optimization": {"offload_param": {"device": "none"}})";
  CHECK(with_file(off).memory.offload_param == false);
  CHECK_FALSE(with_file(off, "offload_param: auto").memory.offload_param.has_value());
}

TEST_CASE("total_num_steps ends the schedule and not the run") {
  const RunConfig config = with_file(R"("scheduler": {"type": "WarmupDecayLR", "params": {"total_num_steps": 9}})");
  CHECK(trainer::make_plan(config, 20).total_steps == 20);
  CHECK(trainer::engine_options(config, trainer::make_plan(config, 20)).schedule.total_steps == 9);
}

TEST_CASE("published DeepSpeed files load unchanged") {
  const auto folder = test::public_data("deepspeed");
  if (!folder) SKIP_TEST("FP8TRAIN_TEST_DATA is not set");
  const auto load = [](const std::filesystem::path& file) {
    return fitted_to_job(read_config(std::nullopt, Words{"--deepspeed", file.string()}), 2);
  };
  for (const auto& file : std::filesystem::directory_iterator(*folder)) {
    if (file.path().extension() != ".json") continue;
    INFO(file.path());
    const RunConfig config = load(file.path());
    CHECK(config_warnings(config).size() == 1);
    CHECK(values_of(from_yaml(to_yaml(config))) == values_of(config));
  }
  const RunConfig config = load(*folder / "msamp_ds_config_zero_msamp.json");
  CHECK(config.per_device_train_batch_size == 8);
  CHECK(config.engine.zero_stage == 2);
  CHECK(config.engine.fp8.compute_dtype == DType::F16);
  CHECK(config.engine.loss_scaler.initial_scale == 32768);
  const EngineOptions options = trainer::engine_options(config, trainer::make_plan(config, 3));
  CHECK(options.learning_rate * schedule_factor(options.schedule, 2) == Approx(1e-3 * std::log(2) / std::log(1000)));
  CHECK(load(*folder / "msamp_ds_config.json").engine.precision == Precision::FP16);
}

}  // namespace
}  // namespace fp8train::config
