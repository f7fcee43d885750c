#include "config/deepspeed_file.hpp"

#include <fmt/core.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <sstream>

#include "config/yaml.hpp"
#include "io/ascii.hpp"

namespace fp8train::config {
namespace {

constexpr std::size_t kLongestName = 200;

/// Turns comments into spaces, so that every line keeps its number.
void blank_comments(std::string& text) {
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (text[i] == '\\') ++i;
    } else if (const bool block = text.compare(i, 2, "/*") == 0;
               block || text.compare(i, 2, "//") == 0 || text[i] == '#') {
      const std::size_t close = block ? text.find("*/", i + 2) : text.find('\n', i);
      const std::size_t end = close == std::string::npos ? text.size() : close + (block ? 2 : 1);
      const std::span comment = std::span(text).subspan(i, end - i);
      std::replace_if(
          comment.begin(), comment.end(), [](char c) { return c != '\n'; }, ' ');
      i = end - 1;
    }
  }
}

class Flattener {
 public:
  Flattener(std::string file, std::vector<DeepSpeedEntry>& entries, ErrorList& errors)
      : file_(std::move(file)), entries_(entries), errors_(errors) {}

  void add_section(const YAML::Node& section, const std::string& prefix) {
    for (const auto& pair : section) {
      const YAML::Node value = pair.second;
      DeepSpeedEntry entry = {.name = prefix + pair.first.Scalar(),
                              .is_list = value.IsSequence(),
                              .origin = place_in(file_, pair.first.Mark())};
      if (entry.name.size() > kLongestName) {
        errors_.add(entry.origin, fmt::format("a key is longer than {} characters", kLongestName));
      } else if (!pair.first.IsScalar()) {
        errors_.add(entry.origin, "expected a key before the colon");
      } else if (!names_.insert(entry.name).second) {
        entry.reject("is set twice; keep one", errors_);
      } else if (value.IsMap()) {
        add_section(value, entry.name + '.');
      } else if (!value.IsNull()) {
        if (value.IsScalar()) entry.items = {value.Scalar()};
        for (const YAML::Node& item : value) entry.items.push_back(item.IsScalar() ? item.Scalar() : "...");
        entries_.push_back(std::move(entry));
      }
    }
  }

 private:
  std::string file_;
  std::vector<DeepSpeedEntry>& entries_;
  ErrorList& errors_;
  std::set<std::string> names_;
};

/// Keys and sections that tune DeepSpeed's internals or its reports, and ours that the other settings leave without
/// effect.
constexpr std::string_view kHarmless =
    "$schema _comment activation_checkpointing aio allgather_size checkpoint comet comment comms_config comms_logger "
    "communication_data_type compile csv_monitor data_types.grad_accum_dtype disable_allgather dump_state "
    "flops_profiler fp32_allreduce gradient_predivide_factor graph_harvesting hybrid_engine memory_breakdown "
    "monitor_config msamp.opt_level msamp.use_te nebula optimizer.legacy_fusion optimizer.params.adam_w_mode "
    "optimizer.params.foreach optimizer.params.fused optimizer.params.lr prescale_gradients "
    "scheduler.params.cos_min_ratio scheduler.params.total_num_steps seq_parallel_communication_data_type "
    "sparse_gradients tensorboard timers use_data_before_expert_parallelism vocabulary_size wall_clock_breakdown "
    "wandb zero_allow_untested_optimizer zero_force_ds_cpu_optimizer";

/// The same within fp16 and bf16. Many files repeat the one's keys in the other, where DeepSpeed passes over them.
constexpr std::string_view kHarmlessInDtype =
    "auto_cast check_grad_overflow fp16_opt_level hysteresis immediate_grad_update initial_scale_power loss_scale "
    "loss_scale_window min_loss_scale opt_level";

/// The same within zero_optimization, with or without "stage3_" before them.
constexpr std::string_view kHarmlessInZero =
    "allgather_bucket_size allgather_partitions allgather_sequential contiguous_gradients cpu_offload_use_pin_memory "
    "elastic_checkpoint enable_sanity_checks gather_16bit_weights_on_model_save gather_fp16_weights_on_model_save "
    "ignore_unused_parameters leaf_module legacy_stage1 load_from_fp32_weights log_trace_cache_warnings "
    "max_live_parameters max_reuse_distance memory_efficient_linear mics_hierarchical_params_gather mics_shard_size "
    "model_persistence_threshold module_granularity_threshold overlap_comm override_module_apply "
    "param_persistence_threshold parameter_alignment pipeline_loading_checkpoint prefetch_bucket_size reduce_scatter "
    "retain_gpu_grad_partition_until_step round_robin_gradients sub_group_size use_all_reduce_for_fetch_params "
    "use_multi_rank_bucket_allreduce zero_hpz_partition_size";

/// The same within offload_optimizer and offload_param.
constexpr std::string_view kHarmlessInOffload =
    "buffer_count buffer_size cpuadam_cores_perc fast_init max_in_cpu nvme_path pin_memory pipeline pipeline_read "
    "pipeline_write ratio super_offload";

/// Sections that change the result once their `enabled` is true.
constexpr std::string_view kUnsupportedIfEnabled =
    "amp autotuning curriculum_learning data_efficiency eigenvalue elasticity progressive_layer_drop "
    "quantize_training torch_autocast";

/// A key or section that changes the result, unless it has the `neutral` value.
struct Unsupported {
  std::string_view name;
  std::string_view neutral;
};

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"bf16.bf16_master_weights_and_grads", "false"},
    {"bf16.bf16_optimizer_states", "false"},
    {"compression_training"},
    {"dataloader_drop_last", "false"},
    {"fp16.consecutive_hysteresis", "false"},
    {"fp16.fp16_master_weights_and_grads", "false"},
    {"optimizer.params.amsgrad", "false"},
    {"optimizer.params.bias_correction", "true"},
    {"pipeline"},
    {"scheduler.params.last_batch_iteration", "-1"},
    {"sequence_parallel_size", "1"},
    {"sparse_attention"},
    {"tensor_parallel.autotp_size", "1"},
    {"tensor_parallel"},
    {"zero_optimization.zenflow"},
    {"zero_optimization.zero_quantized_gradients", "false"},
    {"zero_optimization.zero_quantized_nontrainable_weights", "false"},
    {"zero_optimization.zero_quantized_weights", "false"},
});

/// The one of the space-separated `names` under `prefix` that the entry is or lies in, with the prefix, or else empty.
std::string match(const DeepSpeedEntry& entry, const std::string& prefix, std::string_view names) {
  std::istringstream list{std::string(names)};
  for (std::string name; list >> name;) {
    if (entry.is_in(prefix + name)) return prefix + name;
  }
  return {};
}

std::string name_without_effect(const DeepSpeedEntry& entry, ErrorList& errors) {
  constexpr std::string_view kRefusal = "would change the result, and is not supported; remove it";
  const std::string zero = "zero_optimization.";
  for (const std::string& name :
       {match(entry, "", kHarmless), match(entry, "fp16.", kHarmlessInDtype), match(entry, "bf16.", kHarmlessInDtype),
        match(entry, "bfloat16.", kHarmlessInDtype), match(entry, zero, kHarmlessInZero),
        match(entry, zero + "stage3_", kHarmlessInZero), match(entry, zero + "offload_optimizer.", kHarmlessInOffload),
        match(entry, zero + "offload_param.", kHarmlessInOffload)}) {
    if (!name.empty()) return name;
  }
  if (std::string section = match(entry, "", kUnsupportedIfEnabled); !section.empty()) {
    const bool is_switch = entry.name == section || entry.name == section + ".enabled";
    if (is_switch && entry.word() != "false" && entry.word() != "auto") entry.reject(kRefusal, errors);
    return section;
  }
  for (const auto& [name, neutral] : kUnsupported) {
    if (!entry.is_in(name)) continue;
    if (neutral.empty()) {
      entry.reject(kRefusal, errors);
    } else if (entry.word() != neutral) {
      entry.reject(fmt::format("{}, or set it to {}", kRefusal, neutral), errors);
    }
    return std::string(name);
  }
  entry.reject("is not a DeepSpeed key that fp8train knows; check its spelling and its section, or remove it", errors);
  return {};
}

}  // namespace

bool DeepSpeedEntry::is_in(std::string_view part) const {
  return name.starts_with(part) && (name.size() == part.size() || name[part.size()] == '.');
}

std::string DeepSpeedEntry::word() const { return ascii::lower(fmt::format("{}", fmt::join(items, ", "))); }

void DeepSpeedEntry::reject(std::string_view problem, ErrorList& errors) const {
  errors.add(origin, fmt::format("{} {}", name, problem));
}

// JSON is YAML too, whose parser tells each key's line and leaves numbers as they were written.
std::vector<DeepSpeedEntry> read_deepspeed_file(const std::filesystem::path& path, ErrorList& errors) {
  std::string text = read_config_text(path);
  std::vector<DeepSpeedEntry> entries;
  blank_comments(text);
  text = repair_pasted_text(text, path.string(), errors);
  if (!ascii::trim(text).starts_with('{')) {
    errors.add(path.string(), "expected a JSON object, which starts with '{'");
    return entries;
  }
  try {
    Flattener(path.string(), entries, errors).add_section(load_strict_yaml(text), "");
  } catch (const YAML::Exception& problem) {
    const bool unclosed =
        problem.msg == YAML::ErrorMsg::END_OF_MAP_FLOW || problem.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW;
    errors.add(place_in(path.string(), problem.mark),
               "invalid JSON: " +
                   (unclosed ? "a comma, colon or closing bracket is missing here or just before" : problem.msg));
  }
  return entries;
}

std::vector<std::string> names_without_effect(std::span<const DeepSpeedEntry> entries, ErrorList& errors) {
  std::vector<std::string> names;
  for (const DeepSpeedEntry& entry : entries) {
    std::string name = name_without_effect(entry, errors);
    if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace fp8train::config
