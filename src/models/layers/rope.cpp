#include "models/layers/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/check.hpp"
#include "io/json.hpp"
#include "models/family.hpp"

namespace fp8train {
namespace {

constexpr std::string_view kShareKey = "partial_rotary_factor";

/// transformers 5 keeps it all in `rope_parameters`. Version 4 has `rope_scaling`, and `rope_theta` beside it.
class RopeFields {
 public:
  RopeFields(const JsonFields& config, std::string_view layer_type)
      : config_(config), rope_(select(config, layer_type)) {}

  const JsonFields& rope() const { return rope_; }
  const JsonFields& holder_of(std::string_view key) const { return rope_.find(key) != nullptr ? rope_ : config_; }
  std::string_view type_key() const { return rope_.find("rope_type") != nullptr ? "rope_type" : "type"; }

  double positive_or(std::string_view key, double fallback) const {
    return rope_.find(key) != nullptr ? read_positive(rope_, key) : fallback;
  }

  /// The length that the model was first trained on.
  std::int64_t context() const {
    constexpr std::string_view kKey = "original_max_position_embeddings";
    return read_size_or(config_, kKey, read_size_or(rope_, kKey, read_size(config_, kPositionsKey)));
  }

  /// How many times that it was extended to.
  double extension() const {
    return positive_or("factor",
                       static_cast<double>(read_size(config_, kPositionsKey)) / static_cast<double>(context()));
  }

 private:
  static JsonFields select(const JsonFields& config, std::string_view layer_type) {
    static const Json nothing = Json::object();
    const Json* scaling = config.find("rope_scaling");
    if (scaling != nullptr && !scaling->empty() && layer_type != "sliding_attention")
      return config.object("rope_scaling");
    if (config.find("rope_parameters") == nullptr) return {nothing, config.where()};
    const JsonFields parameters = config.object("rope_parameters");
    return layer_type.empty() ? parameters : parameters.object(layer_type);
  }

  JsonFields config_;
  JsonFields rope_;
};

/// Llama 3 slows the pairs that turn few times within its first context, keeps the fast ones, and blends between.
void scale_as_llama3(std::vector<double>& frequencies, const RopeFields& fields) {
  const double factor = read_positive(fields.rope(), "factor");
  const double low = read_positive(fields.rope(), "low_freq_factor");
  const double high = read_positive(fields.rope(), "high_freq_factor");
  if (high < low) fields.rope().reject("high_freq_factor", "must not be below low_freq_factor");
  for (double& frequency : frequencies) {
    const double turns = static_cast<double>(fields.context()) * frequency / (2 * std::numbers::pi);
    if (turns >= high) continue;
    const double kept = turns <= low ? 0 : (turns - low) / (high - low);
    frequency *= kept + (1 - kept) / factor;
  }
}

/// YaRN (Peng et al., 2023) blends by a pair's index instead, and sharpens the softmax.
void scale_as_yarn(Rope& options, const RopeFields& fields) {
  const double theta = options.theta;
  if (theta <= 1) fields.holder_of("rope_theta").reject("rope_theta", "must be above 1 for YaRN");
  const double factor = fields.extension();
  const auto pairs = static_cast<double>(options.frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(static_cast<double>(fields.context()) / (2 * std::numbers::pi * times)) / std::log(theta);
  };
  constexpr double kUsualFastTurns = 32;
  const double fast_turns = fields.positive_or("beta_fast", kUsualFastTurns);
  const double slow_turns = fields.positive_or("beta_slow", 1);
  const double fast = pair_that_turns(fast_turns);
  const double slow = pair_that_turns(slow_turns);
  const bool truncates = fields.rope().get_or("truncate", true);
  const double first = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncates ? std::ceil(slow) : slow, 2 * pairs - 1);
  for (std::size_t i = 0; i < options.frequencies.size(); ++i) {
    const double slowed =
        std::clamp((static_cast<double>(i) - first) / (last == first ? 1e-3 : last - first), 0.0, 1.0);
    options.frequencies[i] *= 1 - slowed + slowed / factor;
  }
  if (fast_turns == kUsualFastTurns && slow_turns == 1 && truncates) options.scaling = Rope::Scaling::Yarn;
  options.factor = factor;
  options.context = fields.context();

  const auto sharpening = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const double above = fields.rope().get_or("mscale", 0.0);
  const double below = fields.rope().get_or("mscale_all_dim", 0.0);
  const double amplitude = above > 0 && below > 0 ? sharpening(above) / sharpening(below) : sharpening(1);
  options.amplitude = static_cast<float>(fields.positive_or("attention_factor", amplitude));
}

std::vector<double> slowed_by(std::vector<double> frequencies, const JsonFields& rope, std::string_view key) {
  const Json& factors = rope.array(key);
  const auto is_factor = [](const Json& factor) { return factor.is_number() && factor >= 1e-30; };
  if (factors.size() != frequencies.size() || !std::all_of(factors.begin(), factors.end(), is_factor))
    rope.reject(key, fmt::format("must list {} numbers above 0, one for each pair of features", frequencies.size()));
  for (std::size_t i = 0; i < factors.size(); ++i) frequencies[i] /= factors[i].get<double>();
  return frequencies;
}

/// LongRoPE (Ding et al., 2024) lists a factor for each pair, for short sequences and for long ones.
void scale_as_longrope(RotaryOptions& options, const RopeFields& fields) {
  options.long_frequencies = slowed_by(options.frequencies, fields.rope(), "long_factor");
  options.frequencies = slowed_by(options.frequencies, fields.rope(), "short_factor");
  options.short_length = fields.context();
  const double growth =
      std::log(std::max(fields.extension(), 1.0)) / std::log(std::max<std::int64_t>(fields.context(), 2));
  options.amplitude = static_cast<float>(fields.positive_or("attention_factor", std::sqrt(1 + growth)));
}

std::int64_t read_turned_features(const RopeFields& fields, std::int64_t head_size, const RopeDefaults& defaults) {
  const JsonFields& holder = fields.holder_of(kShareKey);
  const double share = holder.get_or(kShareKey, defaults.share.value_or(1));
  if (!defaults.share && share != 1) holder.reject(kShareKey, "is not supported: this family rotates all of a head");
  const double features = std::floor(share * static_cast<double>(head_size));
  if (share > 1 || features < 2 || std::fmod(features, 2) != 0)
    holder.reject(kShareKey, fmt::format("must give an even number of a head's {} features", head_size));
  return static_cast<std::int64_t>(features);
}

}  // namespace

Rope read_rope(const JsonFields& config, std::int64_t head_size, const RopeDefaults& defaults) {
  const RopeFields fields(config, defaults.layer_type);
  const JsonFields& rope = fields.rope();
  for (const auto& field : rope.json().items())
    if (field.value().is_object()) rope.reject(field.key(), "is not supported: this family's layers share one RoPE");
  if (config.get_or("rope_interleaved", false))
    config.reject("rope_interleaved", "is not supported: a feature's partner must lie half a head away");

  const auto type = rope.get_or<std::string>(fields.type_key(), std::string(defaults.type));
  const bool has_theta = config.find(defaults.theta_key) != nullptr;
  const double theta =
      fields.positive_or("rope_theta", has_theta ? read_positive(config, defaults.theta_key) : defaults.theta);
  const std::int64_t turned = read_turned_features(fields, head_size, defaults);
  // A proportional RoPE pairs features as if it turned them all, and leaves the slower pairs still.
  const std::int64_t paired = type == "proportional" ? head_size : turned;
  Rope options;
  options.head_size = head_size;
  options.theta = theta;
  if (type != "default") options.scaling = type == "linear" ? Rope::Scaling::Linear : Rope::Scaling::ByPair;
  for (std::int64_t feature = 0; feature < paired; feature += 2) {
    const double exponent = static_cast<double>(feature) / static_cast<double>(paired);
    options.frequencies.push_back(feature < turned ? std::pow(theta, -exponent) : 0);
  }

  if (type == "linear" || type == "proportional") {
    options.factor = type == "linear" ? read_positive(rope, "factor") : fields.positive_or("factor", 1);
    for (double& frequency : options.frequencies) frequency /= options.factor;
  } else if (type == "llama3") {
    scale_as_llama3(options.frequencies, fields);
  } else if (type == "longrope" || type == "su" || (type == "yarn" && defaults.yarn_is_longrope)) {
    scale_as_longrope(options, fields);
  } else if (type == "yarn") {
    scale_as_yarn(options, fields);
  } else if (type != "default") {
    rope.reject(fields.type_key(),
                fmt::format("is {}, which is not supported; the choices are: default, linear, llama3, "
                            "longrope, proportional, yarn",
                            describe(Json(type))));
  }
  return options;
}

std::int64_t yarn_positions(const JsonFields& config) {
  const RopeFields fields(config, {});
  if (fields.rope().get_or<std::string>(fields.type_key(), "") != "yarn") return 0;
  return std::llround(std::min<double>(static_cast<double>(fields.context()) * fields.extension(), kMaxModelSize));
}

}  // namespace fp8train
