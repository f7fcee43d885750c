#include "engine/validation.hpp"

#include <bit>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8/recipe.hpp"
#include "nn/name_pattern.hpp"
#include "nn/parameter_impl.hpp"
#include "optim/schedule.hpp"

namespace fp8train {
namespace {

void require_beta(std::string_view name, double beta) {
  if (!(beta >= 0 && beta < 1)) fail<InputError>("{}: must be at least 0 and below 1, not {}", name, beta);
}

void validate(const ScheduleOptions& schedule) {
  require_range("schedule.warmup_steps", schedule.warmup_steps, 0);
  require_range("schedule.warmup_min_ratio", schedule.warmup_min_ratio, 0, 1);
  require_range("schedule.cos_min_ratio", schedule.cos_min_ratio, 0, 1);
  if (is_falling_schedule(schedule.type)) require_range("schedule.total_steps", schedule.total_steps, 1);
  if (schedule.type == ScheduleType::Step) {
    require_range("schedule.steps_per_epoch", schedule.steps_per_epoch, 1);
    require_range("schedule.gamma", schedule.gamma, 0);
  }
}

void validate(const Fp8Options& fp8) {
  require_range("fp8.amax_history_len", fp8.amax_history_len, 1);
  require_range("fp8.margin", fp8.margin, 0, 32);
  if (fp8.compute_dtype != DType::BF16 && fp8.compute_dtype != DType::F16 && fp8.compute_dtype != DType::F32) {
    fail<InputError>("fp8.compute_dtype: must be bf16, fp16 or fp32, not {}", to_string(fp8.compute_dtype));
  }
}

void require_recipe(const RecipeSpec& recipe, const Backend& backend) {
  const auto runs = [&](const RecipeSpec& row) { return backend.fp8_support().takes(row.input.scaling()); };
  if (runs(recipe)) return;
  std::string others;
  for (const RecipeSpec& row : kRecipes) {
    if (runs(row)) others += fmt::format("{}'{}'", others.empty() ? "" : " or ", row.name);
  }
  fail<InputError>("fp8.recipe: {} has no FP8 matmuls with the scales of '{}'; use {}", backend.description(),
                   recipe.name, others);
}

template <class... Values>
RandomKey mixed(RandomKey hash, Values... values) {
  ((hash = hash.with(std::bit_cast<std::uint64_t>(static_cast<double>(values)))), ...);
  return hash;
}

RandomKey hash_of(const ModelPlan& plan) {
  RandomKey hash;
  for (const PlannedParameter& planned : plan.parameters) {
    hash = mixed(hash.with(hash_name(planned.name)), planned.unit, planned.needs_fp8, planned.parameter.impl().frozen);
    for (const std::int64_t length : planned.parameter.shape()) hash = mixed(hash, length);
  }
  return mixed(hash, plan.fp8_layers.size());
}

RandomKey hash_of(const EngineOptions& options) {
  const Fp8Options& fp8 = options.fp8;
  const ScheduleOptions& schedule = options.schedule;
  RandomKey hash = mixed({}, options.precision, options.opt_level, options.zero_stage, options.reduce_bucket_size,
                         options.gradient_accumulation_steps, fp8.recipe, fp8.compute_dtype, fp8.grad_dtype);
  hash = mixed(hash, options.optimizer, options.learning_rate, options.adam_beta1, options.adam_beta2,
               options.adam_epsilon, options.weight_decay, options.max_grad_norm);
  hash = mixed(hash, fp8.format, fp8.amax_history_len, fp8.amax_compute_algo, fp8.margin);
  hash = mixed(hash, schedule.type, schedule.warmup_steps, schedule.total_steps, schedule.steps_per_epoch,
               schedule.gamma, schedule.warmup_type, schedule.warmup_min_ratio, schedule.cos_min_ratio);
  for (const ParameterGroup& group : options.groups)
    hash = mixed(hash.with(hash_name(group.match)), group.learning_rate_factor, group.weight_decay.value_or(-1));
  const LossScalerOptions& scaler = options.loss_scaler;
  return mixed(hash, scaler.mode, scaler.initial_scale, scaler.growth_interval, scaler.hysteresis, scaler.min_scale);
}

struct Identity {
  std::uint64_t model;
  std::uint64_t options;
  std::uint64_t seed;
};

}  // namespace

void validate_options(const EngineOptions& options, const Device& device) {
  require_range("zero_stage", options.zero_stage, 0, 3);
  require_range("reduce_bucket_size", options.reduce_bucket_size, 1);
  require_range("learning_rate", options.learning_rate, 0);
  require_beta("adam_beta1", options.adam_beta1);
  require_beta("adam_beta2", options.adam_beta2);
  require_range("adam_epsilon", options.adam_epsilon, kSmallestOption);
  require_range("weight_decay", options.weight_decay, 0);
  require_range("max_grad_norm", options.max_grad_norm, 0);
  require_range("gradient_accumulation_steps", options.gradient_accumulation_steps, 1);
  validate(options.schedule);
  validate(options.fp8);
  if (options.precision == Precision::FP8) require_recipe(recipe_of(options.fp8), backend_of(device));
}

void require_same_on_all_ranks(const ModelPlan& plan, const EngineOptions& options, Communicator& ranks) {
  const std::vector<Identity> all = ranks.all_gather_value(
      "building an Engine",
      Identity{.model = hash_of(plan).value, .options = hash_of(options).value, .seed = options.seed});
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    const char* difference = all[rank].options != all[0].options ? "other options"
                             : all[rank].model != all[0].model   ? "another model"
                             : all[rank].seed != all[0].seed     ? "another seed"
                                                                 : nullptr;
    if (difference != nullptr) {
      fail<UsageError>("rank {} gave its Engine {} than rank 0; only their data may differ", rank, difference);
    }
  }
}

}  // namespace fp8train
