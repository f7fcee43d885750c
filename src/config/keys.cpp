#include "config/keys.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

#include "core/check.hpp"
#include "fp8/recipe.hpp"
#include "optim/schedule.hpp"

namespace fp8train::config {
namespace {

using namespace field;

constexpr int kMaxThreads = 4096;
constexpr int kMaxAmaxHistory = 65536;
constexpr int kMaxMargin = 32;
constexpr int kMaxLoraRank = 65536;
constexpr std::int64_t kMaxBucket = std::int64_t{1} << 50;
constexpr Interval kPositive = {.excludes_min = true};
constexpr Interval kNotNegative = {};
constexpr Interval kBelowOne = {.max = 1, .excludes_max = true};
constexpr Interval kUpToOne = {.max = 1};
constexpr Interval kEpochs = {.max = 1e6, .excludes_min = true};
constexpr Interval kFileWeight = {.max = 1000, .excludes_min = true};
constexpr Interval kMinutes = {.max = 1e6};
/// Kernels hold these in FP32, where they must stay normal numbers.
constexpr Interval kEpsilon = {.min = 1e-30, .max = 1};
constexpr Interval kLossScale = {.min = kSmallestLossScale, .max = 1e30};

std::string when(bool condition, const std::string& reason, const std::string& otherwise = {}) {
  return condition ? reason : otherwise;
}

Field count_from_zero(std::int64_t& variable) { return integer(variable, 0); }
Field count_from_one(std::int64_t& variable) { return integer(variable, 1); }
Field wide_dtype(DType& variable) {
  return choice(variable, {{"bf16", DType::BF16}, {"fp16", DType::F16}, {"fp32", DType::F32}});
}

/// Marks a key that may change when a run resumes.
Key changeable(Key key) {
  key.may_change = true;
  return key;
}

std::vector<Key> all_changeable(std::vector<Key> keys) {
  for (Key& key : keys) key.may_change = true;
  return keys;
}

Field task_kind(TaskKind& variable) {
  Choices<TaskKind> choices;
  for (const TaskKind& kind : kTaskKinds) choices.emplace_back(kind.name, kind);
  return choice(variable, choices);
}

std::string task_is(const RunConfig& c) { return fmt::format("task is {}", c.task.name); }
std::string for_text_only(const RunConfig& c) { return when(!c.task.is_language_model, task_is(c)); }

std::vector<Key> model_keys(RunConfig& c) {
  const auto no_text = for_text_only(c);
  const auto no_lora = when(c.lora_r == 0, "lora_r is 0", no_text);
  return {
      {"task", task_kind(c.task),
       "sft trains on examples, pretrain on text joined and cut into pieces of max_length, dpo on pairs of a chosen "
       "and a rejected answer, mnist on digits."},
      {.name = "model_name_or_path",
       .field = folder_or_name(c.model_name_or_path),
       .help = "The model. A hub name is fetched into the Hugging Face cache.",
       .unused_because = no_text,
       .unset = "required, but not for mnist"},
      {"model_revision", text(c.model_revision),
       "The branch, tag or commit of a hub model. A run that resumes keeps its commit.",
       when(c.model_revision != "main" && c.model_name_or_path.starts_with('/'), "the model is a folder", no_text)},
      {"from_scratch", flag(c.from_scratch), "Starts from random weights, and reads none.", no_text},
      {.name = "dropout",
       .field = nullable(c.dropout, [](double& rate) { return number(rate, kBelowOne); }),
       .help = "Sets every dropout rate.",
       .unset = "the model's; 0 for dpo"},
      {"router_aux_loss_coef",
       nullable(c.router_aux_loss_coef, [](double& weight) { return number(weight, kNotNegative); }),
       "The weight of the balancing loss, in a mixture of experts.", when(c.task.reads_pairs, task_is(c), no_text),
       "the model's if its output_router_logits is set, else 0"},
      {"lora_r", integer(c.lora_r, 0, kMaxLoraRank), "The rank of LoRA adapters; 0 trains every weight.", no_text},
      {"lora_alpha", nullable(c.lora_alpha, [](double& alpha) { return number(alpha, kPositive); }),
       "An adapter's output is multiplied by lora_alpha / lora_r.", no_lora, "twice lora_r"},
      {"lora_dropout", number(c.lora_dropout, kBelowOne), "Dropout on the adapters' inputs.", no_lora},
      {"lora_target_modules", with_synonyms(names_or_all(c.lora_target_modules, "all-linear"), "all-linear", {"all"}),
       "The layers that get adapters, such as q_proj.", no_lora, "every linear layer of the blocks"},
      {"lora_modules_to_save", names_or_all(c.lora_modules_to_save, "none"),
       "Layers that train in full beside the adapters, such as lm_head.",
       when(!c.lora_modules_to_save.empty(), no_lora), "none"},
      {"additional_special_tokens", texts(c.additional_special_tokens),
       "New tokens, which get the next free ids. Their rows of the embeddings and the head train, also under LoRA.",
       no_text, "none"},
  };
}

Field loss_type(LossType& variable) {
  return with_synonyms(
      choice(variable, {{"nll", LossType::Nll}, {"sigmoid", LossType::Sigmoid}, {"ipo", LossType::Ipo}}), "nll",
      {"chunked_nll"});
}

std::vector<Key> loss_keys(RunConfig& c) {
  return {
      {.name = "loss_type",
       .field = nullable(c.loss_type, loss_type),
       .help = "nll is the cross-entropy. sigmoid and ipo are for dpo, and are as in TRL.",
       .unset = "sigmoid for dpo, else nll"},
      {"beta", number(c.beta, kPositive), "The higher, the closer DPO keeps the model to the one that it starts from.",
       when(!c.task.reads_pairs, task_is(c))},
  };
}

std::vector<Key> data_keys(RunConfig& c) {
  const auto no_text = for_text_only(c);
  const auto no_dataset = when(!c.dataset_name, "dataset_name is not set", no_text);
  return {
      changeable({"train_file", paths(c.train_file), "The data to train on: files, folders or globs.", no_text,
                  "required, unless dataset_name is set or the task is mnist"}),
      changeable({"train_file_weights", numbers(c.train_file_weights, kFileWeight),
                  "For each item of train_file, how often its examples come in an epoch; may be a fraction.", no_text,
                  "1 each"}),
      changeable({"validation_file", paths(c.validation_file), "The data to evaluate on.", no_text, "none"}),
      changeable({"dataset_name", nullable(c.dataset_name, text),
                  "A data set on the hub, in place of train_file. It is fetched into the Hugging Face cache.", no_text,
                  "none"}),
      changeable({"dataset_config", nullable(c.dataset_config, text), "Which of its configs to read.", no_dataset,
                  "its default one"}),
      changeable({"dataset_revision", text(c.dataset_revision), "Its branch, tag or commit.", no_dataset}),
      changeable({"dataset_train_split", text(c.dataset_train_split), "Its split to train on.", no_dataset}),
      changeable({"dataset_test_split", nullable(c.dataset_test_split, text), "Its split to evaluate on.", no_dataset,
                  "none"}),
      changeable({"encoding", nullable(c.encoding, encoding_name),
                  "The encoding of the data files that have no byte order mark.", no_text, "UTF-8"}),
      {"validation_split", number(c.validation_split, kBelowOne),
       "The share of the training data to evaluate on instead.", no_text},
      changeable({"data_dir", nullable(c.data_dir, path), "The folder of MNIST's IDX files, plain or gzipped.",
                  when(c.task.data_key != "data_dir", task_is(c)), "downloads them"}),
      {"chat_template",
       choice(c.chat_template, {{"tokenizer_default", NamedTemplate::OfModel}, {"chatml", NamedTemplate::ChatMl}}),
       "chatml is for a base model, and adds its two tokens if the tokenizer lacks them.", no_text},
      changeable({"chat_template_path", nullable(c.chat_template_path, path), "A Jinja file that formats chats.",
                  no_text, "the model's"}),
      changeable({"chat_template_kwargs", mapping(c.chat_template_kwargs),
                  "Variables for the chat template, such as enable_thinking. A row's own key of this name wins.",
                  no_text, "none"}),
      {.name = "prompt_column",
       .field = nullable(c.prompt_column, text),
       .help = "Another key for the rows' prompts.",
       .unused_because = no_text,
       .unset = "none"},
      {.name = "completion_column",
       .field = nullable(c.completion_column, text),
       .help = "Another key for the rows' completions.",
       .unused_because = no_text,
       .unset = "none"},
      {.name = "max_length",
       .field = nullable(c.max_length, [](std::int64_t& tokens) { return integer(tokens, 2); }),
       .help = "Longer examples are truncated at the end, and counted.",
       .unused_because = no_text,
       .unset = fmt::format("{}, or the model's limit if lower", kDefaultMaxLength)},
      {"packing", flag(c.packing),
       "Fills each row of max_length with several examples, which do not attend to each other.",
       when(!c.task.can_pack, "task is not sft")},
      {"shuffle", flag(c.shuffle), "Takes the examples in a new order each epoch, rather than in file order."},
      {"seed", integer(c.engine.seed), "Of the order, initial weights, dropout and stochastic rounding."},
  };
}

std::vector<Key> schedule_keys(RunConfig& c) {
  ScheduleOptions& schedule = c.engine.schedule;
  const auto no_warmup = when(schedule.type == ScheduleType::Constant,
                              "the constant schedule has no warm-up; use lr_scheduler_type constant_with_warmup");
  const auto not_deepspeed = when(!is_deepspeed_schedule(schedule.type), "lr_scheduler_type is not one of DeepSpeed's");
  return {
      changeable({"per_device_train_batch_size", count_from_one(c.per_device_train_batch_size),
                  "Examples in a micro-batch, or pairs for dpo, also in evaluation. A short last batch is used."}),
      changeable({"gradient_accumulation_steps", integer(c.engine.gradient_accumulation_steps, 1),
                  "Micro-batches in a step."}),
      changeable({"num_train_epochs", number(c.num_train_epochs, kEpochs), "Passes over the data; may be a fraction.",
                  when(c.max_steps.has_value(), "max_steps sets the run's length")}),
      changeable({.name = "max_steps",
                  .field = with_synonyms(nullable(c.max_steps, count_from_one), "null", {"-1"}),
                  .help = "Replaces num_train_epochs, repeating the data as needed; -1 is none.",
                  .unset = "none"}),
      {"learning_rate", number(c.engine.learning_rate, kPositive),
       "The peak learning rate. For dpo the default is 1e-6, or 1e-5 under LoRA."},
      {"lr_scheduler_type",
       choice(schedule.type, {{"constant", ScheduleType::Constant},
                              {"constant_with_warmup", ScheduleType::ConstantWithWarmup},
                              {"linear", ScheduleType::Linear},
                              {"cosine", ScheduleType::Cosine},
                              {"step", ScheduleType::Step},
                              {"warmup_lr", ScheduleType::Warmup},
                              {"warmup_decay_lr", ScheduleType::WarmupDecay},
                              {"warmup_cosine_lr", ScheduleType::WarmupCosine}}),
       "As in transformers; step multiplies the rate by lr_gamma after each epoch; the last three are DeepSpeed's."},
      {"warmup_steps", count_or_share(schedule.warmup_steps, c.step_shares.warmup), "Steps over which the rate rises.",
       when(schedule.warmup_steps > 0, no_warmup)},
      {"warmup_ratio", number(c.warmup_ratio, kUpToOne), "The same as a share of all steps, if warmup_steps is 0.",
       when(c.warmup_ratio > 0, when(schedule.warmup_steps > 0, "warmup_steps is set", no_warmup))},
      {"lr_gamma", number(schedule.gamma, kPositive), "The factor of the step schedule.",
       when(schedule.type != ScheduleType::Step, "lr_scheduler_type is not step")},
      changeable({"lr_decay_steps", nullable(c.lr_decay_steps, count_from_one),
                  "The step at which a falling rate reaches its end, counting the warm-up.",
                  when(!is_falling_schedule(schedule.type), "this lr_scheduler_type has no end"), "the run's length"}),
      {"warmup_type", choice(schedule.warmup_type, {{"log", WarmupType::Log}, {"linear", WarmupType::Linear}}),
       "How the rate of DeepSpeed's schedules rises.", not_deepspeed},
      {"warmup_min_ratio", number(schedule.warmup_min_ratio, kUpToOne),
       "The share of learning_rate that they start at, and that warmup_decay_lr ends at.", not_deepspeed},
      {"cos_min_ratio", number(schedule.cos_min_ratio, kUpToOne), "The share that warmup_cosine_lr ends at.",
       when(schedule.type != ScheduleType::WarmupCosine, "lr_scheduler_type is not warmup_cosine_lr")},
  };
}

std::vector<Key> optimizer_keys(EngineOptions& e) {
  return {
      {"optim",
       with_synonyms(choice(e.optimizer, {{"adamw", Optimizer::AdamW}, {"adam", Optimizer::Adam}}), "adamw",
                     {"adamw_torch", "adamw_torch_fused", "adamw_apex_fused", "paged_adamw_32bit"}),
       "adamw, or adamw_torch, shrinks the weights directly; adam adds the decay to the gradient."},
      {"adam_beta1", number(e.adam_beta1, kBelowOne), "The decay of the first moment."},
      {"adam_beta2", number(e.adam_beta2, kBelowOne), "The decay of the second moment."},
      {"adam_epsilon", number(e.adam_epsilon, kEpsilon), "Added to the root of the second moment."},
      {"weight_decay", number(e.weight_decay, kNotNegative), "Applies to matrices only."},
      {"max_grad_norm", number(e.max_grad_norm, kNotNegative), "Clips the global gradient norm; 0 turns that off."},
  };
}

std::vector<Key> precision_keys(EngineOptions& e) {
  Fp8Options& fp8 = e.fp8;
  const auto not_fp8 = when(e.precision != Precision::FP8, "precision is not fp8");
  Choices<Recipe> recipes;
  for (const RecipeSpec& row : kRecipes) recipes.emplace_back(row.name, row.id);
  const RecipeSpec recipe = recipe_of({.recipe = fp8.recipe});
  const auto not_delayed = when(!recipe.delayed, "fp8.recipe is not delayed", not_fp8);
  return {
      {"precision",
       choice(
           e.precision,
           {{"fp8", Precision::FP8}, {"bf16", Precision::BF16}, {"fp16", Precision::FP16}, {"fp32", Precision::FP32}}),
       "The precision of the linear layers' matmuls. All but fp8 keep FP32 state. For dpo the default is bf16."},
      {"fp8.opt_level",
       choice(e.opt_level, {{"O0", OptLevel::O0},
                            {"O1", OptLevel::O1},
                            {"O2", OptLevel::O2},
                            {"O3", OptLevel::O3},
                            {"O4", OptLevel::O4}}),
       "How weights, gradients and moments are stored: 16, 11, 6, 7 or 5 bytes per parameter.", not_fp8},
      {"fp8.recipe", choice(fp8.recipe, recipes),
       "Where scales come from: the tensor itself, earlier steps, or each block of 128 or 32.", not_fp8},
      {"fp8.format", choice(fp8.format, {{"hybrid", Fp8Format::Hybrid}, {"e4m3", Fp8Format::E4M3}}),
       "hybrid casts gradients to E5M2 and all else to E4M3.",
       when(recipe.gradient.dtype == DType::E4M3 && fp8.format != Fp8Format::E4M3,
            fmt::format("{} uses E4M3 throughout", recipe.name), not_fp8)},
      {"fp8.amax_history_len", integer(fp8.amax_history_len, 1, kMaxAmaxHistory),
       "Steps that the delayed recipe remembers.", not_delayed},
      {"fp8.amax_compute_algo",
       choice(fp8.amax_compute_algo, {{"max", AmaxAlgorithm::Max}, {"most_recent", AmaxAlgorithm::MostRecent}}),
       "How the delayed recipe reads its history.", not_delayed},
      {"fp8.margin", integer(fp8.margin, 0, kMaxMargin), "The delayed recipe's headroom, as a power of two.",
       not_delayed},
      {"fp8.compute_dtype", wide_dtype(fp8.compute_dtype), "The dtype of activations between FP8 matmuls.", not_fp8},
      {"fp8.grad_dtype",
       choice(fp8.grad_dtype, {{"auto", GradientStorage::Auto},
                               {"e4m3", GradientStorage::E4M3},
                               {"bf16", GradientStorage::BF16},
                               {"fp32", GradientStorage::FP32}}),
       "Gradient storage. auto follows the level, but uses BF16 beyond 8 micro-batches or gradient_accumulation_steps.",
       not_fp8},
      {"fp8.exclude", texts(fp8.exclude),
       "Linear layers left out of FP8, by dot-separated parts of their names, such as h.0 or attn.c_*.", not_fp8},
  };
}

std::vector<Key> loss_scaler_keys(EngineOptions& e) {
  LossScalerOptions& scaler = e.loss_scaler;
  const bool in_fp16 =
      e.precision == Precision::FP16 || (e.precision == Precision::FP8 && e.fp8.compute_dtype == DType::F16);
  const auto off = when(scaler.mode == LossScaleMode::Auto && !in_fp16,
                        "the loss is scaled only in FP16, unless loss_scaler.mode is dynamic or static",
                        when(scaler.mode == LossScaleMode::Off, "loss_scaler.mode is off"));
  const auto not_dynamic = when(scaler.mode == LossScaleMode::Static, "loss_scaler.mode is static", off);
  return {
      {"loss_scaler.mode",
       choice(scaler.mode, {{"auto", LossScaleMode::Auto},
                            {"dynamic", LossScaleMode::Dynamic},
                            {"static", LossScaleMode::Static},
                            {"off", LossScaleMode::Off}}),
       "auto is dynamic when computing in FP16, else off. Every mode skips a non-finite step."},
      {"loss_scaler.initial_scale", number(scaler.initial_scale, kLossScale), "The first scale, or the static one.",
       off},
      {"loss_scaler.growth_interval", integer(scaler.growth_interval, 1),
       "Consecutive steps without overflow that double the scale.", not_dynamic},
      {"loss_scaler.hysteresis", integer(scaler.hysteresis, 1), "Overflows that halve the scale.", not_dynamic},
      {"loss_scaler.min_scale", number(scaler.min_scale, kLossScale), "The scale never falls below this.", not_dynamic},
  };
}

std::vector<Key> machine_keys(RunConfig& c) {
  return {
      {"device", choice(c.runtime.device, {{"auto", "auto"}, {"cpu", "cpu"}, {"cuda", "cuda"}}),
       "auto takes the best that this build and machine have."},
      {"threads", integer(c.runtime.threads, 0, kMaxThreads),
       "CPU threads; 0 takes this rank's share of the allowed cores. Never changes a result."},
      {"gradient_checkpointing", flag_or_auto(c.memory.gradient_checkpointing),
       "Recomputes each block in the backward pass. This key and the next three never change a result, and auto turns "
       "on the cheapest of them with which the job fits."},
      {"activation_offloading", flag_or_auto(c.memory.activation_offloading),
       "Recomputes each block, and on a GPU keeps the blocks' inputs in host memory."},
      {"offload_optimizer", flag_or_auto(c.memory.offload_optimizer),
       "On a GPU, keeps master weights and moments in host memory, and streams them for each update."},
      {"offload_param", flag_or_auto(c.memory.offload_param),
       "On a GPU, keeps working weights and gradients in host memory, and streams them for each pass."},
      {"zero_stage", integer(c.engine.zero_stage, 0, 3),
       "What is sharded across ranks: nothing, master weights and moments, gradients too, or everything."},
      {"reduce_bucket_size", integer(c.engine.reduce_bucket_size, 1, kMaxBucket),
       "The most gradient elements in one collective. Never changes a result."},
      {"ddp_timeout", number(c.runtime.ddp_timeout, kNotNegative),
       "Seconds that a rank waits for the others before it gives up; 0 waits forever."},
      {.name = "deepspeed",
       .field = nullable(c.deepspeed, path),
       .help = "A DeepSpeed or MS-AMP JSON file, whose values become those of the keys here.",
       .unset = "none"},
  };
}

std::vector<Key> output_keys(RunConfig& c) {
  const auto no_evaluation =
      when(!c.evaluates(), "there is no validation_file, dataset_test_split or validation_split");
  return {
      {"output_dir", output_path(c.output_dir), "Gets the model and the reports. Relative to the working directory."},
      {"overwrite_output_dir", flag(c.overwrite_output_dir),
       "Allows the run to replace a finished model, and checkpoints that it cannot continue."},
      {.name = "save_dtype",
       .field = nullable(c.save_dtype, wide_dtype),
       .help = "The dtype of the saved weights.",
       .unset = "the source's"},
      {"logging_steps", count_or_share(c.logging_steps, c.step_shares.logging),
       "Steps between lines of metrics.jsonl; 0 turns them off."},
      {.name = "console_steps",
       .field = nullable(c.console_steps, count_from_zero),
       .help = "Steps between progress lines on the console; 0 turns them off.",
       .unset = "logging_steps"},
      {.name = "eval_steps",
       .field = nullable(c.eval_steps, [&c](std::int64_t& steps) { return count_or_share(steps, c.step_shares.eval); }),
       .help = "Steps between evaluations. The last step is always evaluated, and with 0 no other.",
       .unused_because = when(c.eval_steps > 0, no_evaluation),
       .unset = "each epoch"},
      {.name = "eval_on_start",
       .field = nullable(c.eval_on_start, flag),
       .help = "Also evaluates before the first step, as step 0.",
       .unset = "true, unless eval_steps is 0"},
      {"load_best_model_at_end", flag(c.load_best_model_at_end),
       "Saves the model of the evaluation with the lowest loss, rather than that of the last step."},
      {.name = "early_stopping_patience",
       .field = with_synonyms(nullable(c.early_stopping_patience, count_from_one), "null", {"0"}),
       .help = "Ends the run after this many evaluations in a row without a lower loss; 0 never does.",
       .unset = "none"},
      {"save_steps", count_or_share(c.save_steps, c.step_shares.save),
       "Steps between checkpoints. The last step is a checkpoint too, unless this is 0, which turns them off."},
      {"save_minutes", number(c.save_minutes, kMinutes),
       "Also saves a checkpoint when this many minutes have passed since the last one; 0 turns that off. Less often "
       "where saving is slow; never if save_steps is 0.",
       when(c.save_minutes > 0 && c.save_steps == 0, "save_steps is 0")},
      {"save_total_limit", count_from_zero(c.save_total_limit), "How many checkpoints are kept; 0 keeps all."},
      {"resume_from_checkpoint", switch_or_path(c.resume_from_checkpoint.enabled, c.resume_from_checkpoint.path),
       "auto continues from the newest intact checkpoint in output_dir, if there is one."},
      {.name = "sample_prompts",
       .field = texts(c.sample_prompts),
       .help = "Answered greedily before and after training.",
       .unused_because = for_text_only(c),
       .unset = "none"},
      {"sample_max_new_tokens", count_from_one(c.sample_max_new_tokens), "The longest answer to a sample prompt.",
       when(c.sample_prompts.empty(), "there are no sample_prompts")},
  };
}

}  // namespace

std::vector<KeyGroup> key_groups(RunConfig& config) {
  return {{"Model", model_keys(config)},
          {"Loss", loss_keys(config)},
          {"Data", data_keys(config)},
          {"Steps and learning rate", schedule_keys(config)},
          {"Optimizer", optimizer_keys(config.engine)},
          {"Precision", precision_keys(config.engine)},
          {"Loss scaler", loss_scaler_keys(config.engine)},
          {"Device and memory", all_changeable(machine_keys(config))},
          {"Output", all_changeable(output_keys(config))}};
}

std::vector<Key> all_keys(RunConfig& config) {
  std::vector<Key> keys;
  for (KeyGroup& group : key_groups(config)) std::move(group.keys.begin(), group.keys.end(), std::back_inserter(keys));
  return keys;
}

std::string value_of(const RunConfig& config, std::string_view name) {
  RunConfig copy = config;
  for (const Key& key : all_keys(copy)) {
    if (key.name == name) return fmt::format("{}", fmt::join(key.field.write(), ", "));
  }
  fail<UsageError>("value_of: there is no key '{}'", name);
}

}  // namespace fp8train::config
