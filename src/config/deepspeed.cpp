#include "config/deepspeed.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "config/deepspeed_file.hpp"
#include "config/keys.hpp"
#include "core/check.hpp"

namespace fp8train::config {
namespace {

using Entry = DeepSpeedEntry;

constexpr int kMaxScalePower = 99;
constexpr std::string_view kOptimizersRate = "optimizer.params.lr";
constexpr const char* kDeepSpeedsRate = "0.001";

class Translator {
 public:
  Translator(RunConfig& config, std::vector<Entry> entries, ErrorList& errors)
      : config_(config), keys_(all_keys(config)), entries_(std::move(entries)), errors_(errors) {}

  /// Returns the entries that set none of our keys.
  std::vector<Entry> translate() && {
    batch_and_steps();
    const bool has_fp16 = has("fp16");
    precision();
    if (config_.engine.precision == Precision::FP8) copy("data_types.grad_accum_dtype", "fp8.grad_dtype");
    if (has_fp16 && value_of(config_, dtype_key()) == "fp16") loss_scaler();
    const bool has_optimizer = has("optimizer");
    optimizer();
    scheduler(has_optimizer);
    zero();
    return std::move(entries_);
  }

 private:
  /// Like the two below, adds an error if the value is malformed.
  bool read_into(const Field& field, const Entry& entry) {
    try {
      if (entry.is_list) fail<InputError>("must be {}, not a list", field.accepts);
      field.read({.items = entry.items});
      return true;
    } catch (const InputError& error) {
      entry.reject(error.what(), errors_);
      return false;
    }
  }

  bool is_true(const Entry& entry) {
    bool value = false;
    return read_into(field::flag(value), entry) && value;
  }

  std::optional<double> number_in(const Entry& entry) {
    double value = 0;
    return read_into(field::number(value, {}), entry) ? std::optional(value) : std::nullopt;
  }

  bool has(std::string_view part) const {
    return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.is_in(part); });
  }

  /// Removes an entry, and returns it unless it is "auto", which leaves our value as it is.
  std::optional<Entry> take(std::string_view name) {
    const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& e) { return e.name == name; });
    if (found == entries_.end()) return std::nullopt;
    Entry entry = std::move(*found);
    entries_.erase(found);
    if (entry.word() == "auto") return std::nullopt;
    return entry;
  }

  const Field& field_of(std::string_view key) const {
    return std::find_if(keys_.begin(), keys_.end(), [&](const Key& candidate) { return candidate.name == key; })->field;
  }

  /// Gives our key the entry's value, or else the `value` that the entry implies.
  void set(std::string_view key, const Entry& entry, const std::optional<std::string>& value = std::nullopt) {
    const Field& field = field_of(key);
    const std::vector<std::string> before = field.write();
    if (!read_into(field, value ? Entry{.name = entry.name, .items = {*value}, .origin = entry.origin} : entry)) return;
    const auto [origin, is_new] = config_.origins.emplace(key, entry.origin);
    const bool was_auto = field.is_flag && !before.empty() && before[0] == "auto";
    // An `auto` that was given may take a saving that the file only leaves off.
    if (was_auto && !is_new && field.write()[0] == "false")
      read_into(field, {.name = entry.name, .items = before, .origin = origin->second});
    const bool was_open = before.empty() || was_auto;
    if (!is_new && !was_open && before != field.write())
      entry.reject(fmt::format("makes {} {}, but {} sets it to {}; remove one, or write \"auto\" here", key,
                               field.write().empty() ? "unset" : field.write()[0], origin->second, before[0]),
                   errors_);
  }

  void copy(std::string_view name, std::string_view key) {
    if (const auto entry = take(name)) set(key, *entry);
  }

  /// For a key that DeepSpeed gives another default than ours. That holds if neither file has the key.
  void copy_or(std::string_view name, std::string_view key, const std::string& fallback) {
    if (!has(name)) set_default(key, fallback);
    copy(name, key);
  }

  void set_default(std::string_view key, const std::string& value) {
    if (!config_.origins.contains(key)) field_of(key).read({.items = {value}});
  }

  /// Takes a section's `type`, which it must have if it has anything.
  std::optional<Entry> take_type(const std::string& section) {
    if (has(section) && !has(section + ".type"))
      errors_.add(config_.deepspeed.value_or("").string(), section + " must be an object with a type");
    return take(section + ".type");
  }

  /// Drops the section's other entries, which belong to that type.
  void refuse_type(const Entry& type, std::string_view section, std::string_view supported) {
    type.reject(fmt::format("'{}' is not supported; use {}", fmt::join(type.items, ", "), supported), errors_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.is_in(section); });
  }

  void batch_and_steps() {
    if (const auto total = take("train_batch_size")) {
      read_into(field::integer(config_.deepspeed_rest.train_batch_size.emplace(), 1), *total);
      config_.origins["train_batch_size"] = total->origin;
    }
    copy("train_micro_batch_size_per_gpu", "per_device_train_batch_size");
    copy("gradient_accumulation_steps", "gradient_accumulation_steps");
    copy("gradient_clipping", "max_grad_norm");
    if (const auto steps = take("steps_per_print")) {
      const bool is_infinite = steps->word() == "infinity" || steps->word() == "inf";
      if (const auto count = is_infinite ? 0.0 : number_in(*steps))
        set("console_steps", *steps, *count > std::numeric_limits<int>::max() ? "0" : fmt::format("{}", *count));
    }
  }

  std::string_view dtype_key() const {
    return config_.engine.precision == Precision::FP8 ? "fp8.compute_dtype" : "precision";
  }

  void precision() {
    const auto msamp = take("msamp.enabled");
    const bool plain = msamp && !is_true(*msamp);
    if (msamp && !plain) {
      set("precision", *msamp, "fp8");
      copy_or("msamp.opt_level", "fp8.opt_level", "O1");
    }
    const auto fp16 = take("fp16.enabled");
    const auto bf16 = take(has("bf16.enabled") ? "bf16.enabled" : "bfloat16.enabled");
    const bool is_fp16 = fp16 && is_true(*fp16);
    const bool is_bf16 = bf16 && is_true(*bf16);
    if (is_fp16 && is_bf16) return bf16->reject("and fp16.enabled are both true; choose one", errors_);

    const std::string ours = value_of(config_, dtype_key());
    const std::string_view key = plain ? "precision" : dtype_key();
    const std::optional<Entry>& switch_of_ours = ours == "fp16" ? fp16 : bf16;
    if (is_fp16) {
      set(key, *fp16, "fp16");
    } else if (is_bf16) {
      set(key, *bf16, "bf16");
    } else if (switch_of_ours) {  // Our dtype is turned off, and no other is turned on.
      set(key, *switch_of_ours, "fp32");
    } else if (plain) {
      set(key, *msamp, ours);
    }
  }

  void loss_scaler() {
    if (const auto scale = take("fp16.loss_scale")) {
      const bool is_static = number_in(*scale) > 0;
      if (is_static || config_.engine.loss_scaler.mode != LossScaleMode::Auto)
        set("loss_scaler.mode", *scale, is_static ? "static" : "dynamic");
      if (is_static) set("loss_scaler.initial_scale", *scale);
    }
    const LossScaleMode mode = config_.engine.loss_scaler.mode;
    if (mode == LossScaleMode::Static || mode == LossScaleMode::Off) return;
    if (const auto power = take("fp16.initial_scale_power")) {
      int exponent = 0;
      if (read_into(field::integer(exponent, 0, kMaxScalePower), *power))
        set("loss_scaler.initial_scale", *power, fmt::format("{}", std::ldexp(1.0, exponent)));
    }
    copy("fp16.loss_scale_window", "loss_scaler.growth_interval");
    copy_or("fp16.hysteresis", "loss_scaler.hysteresis", "2");
    if (const auto least = take("fp16.min_loss_scale")) {
      if (const auto scale = number_in(*least))
        set("loss_scaler.min_scale", *least, fmt::format("{}", *scale > 0 ? *scale : kSmallestLossScale));
    }
  }

  /// Without a scheduler, DeepSpeed keeps the rate constant. A rate of "auto" marks a file for the Trainer of
  /// transformers, which brings its own schedule, as our config then does.
  void no_scheduler(bool has_optimizer) {
    if (!has_optimizer) return;
    const bool warms_up = config_.engine.schedule.warmup_steps > 0 || config_.warmup_ratio > 0;
    const auto is_auto_rate = [](const Entry& entry) {
      return entry.name == kOptimizersRate && entry.word() == "auto";
    };
    if (std::ranges::none_of(entries_, is_auto_rate))
      set_default("lr_scheduler_type", warms_up ? "constant_with_warmup" : "constant");
    copy_or(kOptimizersRate, "learning_rate", kDeepSpeedsRate);
  }

  void scheduler(bool has_optimizer) {
    if (!has("scheduler")) return no_scheduler(has_optimizer);
    if (const auto type = take_type("scheduler")) {
      const std::map<std::string, std::string> types = {
          {"warmuplr", "warmup_lr"}, {"warmupdecaylr", "warmup_decay_lr"}, {"warmupcosinelr", "warmup_cosine_lr"}};
      if (!types.contains(type->word()))
        return refuse_type(*type, "scheduler", "WarmupLR, WarmupDecayLR or WarmupCosineLR");
      set("lr_scheduler_type", *type, types.at(type->word()));
    }
    peak_rate(has_optimizer);

    constexpr std::string_view kWarmup = "scheduler.params.warmup_num_steps";
    if (config_.warmup_ratio == 0) {
      copy_or(kWarmup, "warmup_steps", "1000");
    } else if (const auto steps = take(kWarmup)) {
      set("warmup_ratio", *steps, "0");  // Refuses the two ways to say how long.
    }
    copy("scheduler.params.warmup_type", "warmup_type");
    copy("scheduler.params.warmup_min_ratio", "warmup_min_ratio");
    if (const auto least = take("scheduler.params.warmup_min_lr")) {
      const double peak = config_.engine.learning_rate;
      if (const double rate = number_in(*least).value_or(0); rate > peak) {
        least->reject(fmt::format("must not be above the peak rate, {}", peak), errors_);
      } else {
        set("warmup_min_ratio", *least, fmt::format("{}", rate / peak));
      }
    }
    const ScheduleType type = config_.engine.schedule.type;
    if (type != ScheduleType::Warmup) copy("scheduler.params.total_num_steps", "lr_decay_steps");
    if (type == ScheduleType::WarmupCosine) copy("scheduler.params.cos_min_ratio", "cos_min_ratio");
  }

  /// A scheduler's own rate overrules the optimizer's. Only WarmupDecayLR has one even if the file gives none.
  void peak_rate(bool has_optimizer) {
    constexpr std::string_view kPeak = "scheduler.params.warmup_max_lr";
    const bool has_default_peak = config_.engine.schedule.type == ScheduleType::WarmupDecay && !has(kPeak) &&
                                  !config_.origins.contains("learning_rate");
    if (const auto peak = take(kPeak)) {
      set("learning_rate", *peak);
    } else if (has_default_peak) {
      set_default("learning_rate", kDeepSpeedsRate);
      config_.file_warnings.push_back(
          fmt::format("{}: WarmupDecayLR has no warmup_max_lr, so the peak rate is {}, as in DeepSpeed",
                      config_.deepspeed.value_or("").string(), kDeepSpeedsRate));
    } else if (has_optimizer) {
      copy_or(kOptimizersRate, "learning_rate", kDeepSpeedsRate);
    }
    // One that differs stays, to be listed as having no effect.
    std::erase_if(entries_, [&](const Entry& entry) {
      return entry.name == kOptimizersRate &&
             (entry.word() == "auto" || number_in(entry) == config_.engine.learning_rate);
    });
  }

  void optimizer() {
    if (const auto type = take_type("optimizer")) {
      const std::string name = type->word();
      if (name != "adam" && name != "adamw") return refuse_type(*type, "optimizer", "Adam or AdamW");
      const auto decoupled = name == "adam" ? take("optimizer.params.adam_w_mode") : std::nullopt;
      set("optim", *type, !decoupled || is_true(*decoupled) ? "adamw" : "adam");
    }
    if (const auto betas = take("optimizer.params.betas"); betas && betas->items.size() != 2) {
      betas->reject("must be a list of two numbers", errors_);
    } else if (betas) {
      set("adam_beta1", *betas, betas->items[0]);
      set("adam_beta2", *betas, betas->items[1]);
    }
    copy("optimizer.params.eps", "adam_epsilon");
    // Of the classes that DeepSpeed chooses among, only PyTorch's AdamW decays by default.
    const auto torch = take("optimizer.params.torch_adam");
    const bool decays = torch && is_true(*torch) && config_.engine.optimizer == Optimizer::AdamW;
    copy_or("optimizer.params.weight_decay", "weight_decay", decays ? "0.01" : "0");
  }

  /// Whether an offload section's `device` is the CPU.
  bool offloads(const Entry& device) {
    if (device.word() != "cpu" && device.word() != "none")
      device.reject(device.word() == "nvme" ? "'nvme' is not supported; use cpu or none" : "must be cpu or none",
                    errors_);
    return device.word() == "cpu";
  }

  void zero() {
    if (const auto old = take("zero_optimization")) set("zero_stage", *old, is_true(*old) ? "1" : "0");
    copy("zero_optimization.stage", "zero_stage");
    copy("zero_optimization.reduce_bucket_size", "reduce_bucket_size");

    offload("offload_optimizer", {"cpu_offload"});
    offload("offload_param", {"cpu_offload_param", "cpu_offload_params"});
  }

  /// The section has our key's name. DeepSpeed's older switches count only when they are on, or stand alone.
  void offload(const std::string& key, std::initializer_list<std::string> old_switches) {
    const auto device = take("zero_optimization." + key + ".device");
    if (device) set(key, *device, offloads(*device) ? "true" : "false");
    for (const std::string& name : old_switches) {
      const auto entry = take("zero_optimization." + name);
      if (entry && (!device || is_true(*entry))) set(key, *entry);
    }
  }

  RunConfig& config_;
  std::vector<Key> keys_;
  std::vector<Entry> entries_;  ///< Those that have not been taken.
  ErrorList& errors_;
};

/// DeepSpeed's rule: the total is micro-batch × accumulation × ranks, and accumulation is 1 if only the total is set.
void infer_batch(RunConfig& config, std::int64_t total, int ranks) {
  constexpr std::string_view kMicro = "per_device_train_batch_size";
  constexpr std::string_view kAccumulation = "gradient_accumulation_steps";
  std::int64_t& micro = config.per_device_train_batch_size;
  int& accumulation = config.engine.gradient_accumulation_steps;
  const bool has_micro = config.origins.contains(kMicro);
  const bool has_accumulation = config.origins.contains(kAccumulation);

  std::string factors = fmt::format("{} rank{}", ranks, ranks == 1 ? "" : "s");
  if (has_micro) factors += fmt::format(" × micro-batch {} ({})", micro, config.origins.find(kMicro)->second);
  if (has_accumulation)
    factors += fmt::format(" × accumulation {} ({})", accumulation, config.origins.find(kAccumulation)->second);

  if (!has_micro) {
    micro = total / ranks / accumulation;
  } else if (!has_accumulation) {
    accumulation = static_cast<int>(total / ranks / micro);
  }
  if (total % ranks != 0 || micro * accumulation != total / ranks)
    fail<InputError>("{} is {}, which is not {}{}; change one of them, or write \"auto\" for the total",
                     config.where("train_batch_size"), total, has_micro && has_accumulation ? "" : "a multiple of ",
                     factors);
}

}  // namespace

void apply_deepspeed(RunConfig& config, ErrorList& errors) {
  if (!config.deepspeed) return;
  const std::filesystem::path path = *config.deepspeed;
  std::vector<Entry> entries;
  try {
    entries = read_deepspeed_file(path, errors);
  } catch (const InputError& error) {
    return errors.add(config.origins.at("deepspeed"), fmt::format("deepspeed: {}", error.what()));
  }
  const std::vector<std::string> unused =
      names_without_effect(Translator(config, std::move(entries), errors).translate(), errors);
  if (!unused.empty())
    config.file_warnings.push_back(
        fmt::format("{}: these have no effect here: {}", path.string(), fmt::join(unused, ", ")));
}

RunConfig fitted_to_job(RunConfig config, int world_size) {
  const DeepSpeedRest rest = std::exchange(config.deepspeed_rest, {});
  if (rest.train_batch_size) infer_batch(config, *rest.train_batch_size, world_size);
  return config;
}

}  // namespace fp8train::config
