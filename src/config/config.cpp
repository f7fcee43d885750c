// Reading a config from a YAML file and the command line, and comparing it with a saved one.
#include "config/config.hpp"

#include <fmt/core.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <optional>

#include "config/deepspeed.hpp"
#include "config/errors.hpp"
#include "config/keys.hpp"
#include "config/other_keys.hpp"
#include "config/yaml.hpp"
#include "io/ascii.hpp"
#include "io/files.hpp"

namespace fp8train::config {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCommandLine = "command line";
constexpr std::size_t kMaxConfigKeys = 1000;

/// A key and its value as a file or the command line has them.
struct Setting {
  std::string name;  ///< As it was written.
  const Key* key;    ///< Null if the name is none of ours. A mapping in its value is then the item "...".
  FieldText value;
  std::string origin;  ///< "sft.yaml:7" or "command line".
};

/// Nothing stands for an error that has been added.
using Items = std::optional<std::vector<std::string>>;

const Key* find_key(std::span<const Key> keys, const std::string& name) {
  const std::string ours(canonical_name(ascii::lower(name)));
  const auto found = std::ranges::find(keys, ours, &Key::name);
  return found == keys.end() ? nullptr : &*found;
}

/// The value of a key that is none of ours.
std::vector<std::string> outline_of(const YAML::Node& value) {
  if (value.IsScalar()) return {value.Scalar()};
  std::vector<std::string> items;
  for (const auto& item : value) items.push_back(value.IsSequence() && item.IsScalar() ? item.Scalar() : "...");
  return items;
}

/// `name` stands for the text in messages, and its relative paths start from `folder`.
class YamlReader {
 public:
  YamlReader(std::string name, fs::path folder, std::span<const Key> keys, ErrorList& errors)
      : name_(std::move(name)), folder_(std::move(folder)), keys_(keys), errors_(errors) {}

  std::vector<Setting> read(const std::string& yaml) {
    try {
      const YAML::Node root = load_strict_yaml(repair_pasted_text(yaml, name_, errors_));
      if (root.IsNull() || root.IsMap()) {
        read_section(root, "");
      } else {
        errors_.add(at(root.Mark()), "expected lines of 'key: value'");
      }
    } catch (const YAML::Exception& problem) {
      errors_.add(at(problem.mark), "not valid YAML: " + problem.msg);
    }
    return std::move(settings_);
  }

 private:
  std::string at(const YAML::Mark& mark) const { return place_in(name_, mark); }

  bool is_section(const std::string& name) const {
    const std::string prefix = ascii::lower(name) + '.';
    return prefix == kTheirSection ||
           std::ranges::any_of(keys_, [&](const Key& key) { return key.name.starts_with(prefix); });
  }

  void read_section(const YAML::Node& section, const std::string& prefix) {
    for (const auto& entry : section) {
      if (++keys_seen_ > kMaxConfigKeys)
        throw YAML::ParserException(entry.first.Mark(), fmt::format("a config has at most {} keys", kMaxConfigKeys));
      const std::string origin = at(entry.first.Mark());
      const std::string name = prefix + entry.first.Scalar();
      const Key* key = find_key(keys_, name);
      if (!entry.first.IsScalar()) {
        errors_.add(origin, "expected a key before the colon");
      } else if (is_section(name) && (entry.second.IsMap() || entry.second.IsNull())) {
        read_section(entry.second, name + '.');
      } else if (const Items items = key != nullptr ? items_of(entry.second, *key, origin) : outline_of(entry.second)) {
        settings_.push_back({name, key, {*items, folder_}, origin});
      }
    }
  }

  Items items_of(const YAML::Node& value, const Key& key, const std::string& origin) const {
    if (value.IsNull() || value.IsScalar()) return outline_of(value);
    if (value.IsMap() && key.field.is_mapping) return json_item(value, key);
    if (value.IsMap() || !key.field.is_list) {
      errors_.add(origin, fmt::format("{} must be {}, not {}", key.name, key.field.accepts,
                                      value.IsMap() ? "a mapping" : "a list"));
      return std::nullopt;
    }
    std::vector<std::string> items;
    std::size_t number = 0;
    for (const YAML::Node& item : value) {
      ++number;
      if (item.IsScalar()) {
        items.push_back(item.Scalar());
      } else {
        errors_.add(item.IsNull() ? origin : at(item.Mark()),
                    fmt::format("item {} of {} is not a text; put it in quotes", number, key.name));
      }
    }
    return items;
  }

  Items json_item(const YAML::Node& mapping, const Key& key) const {
    try {
      return std::vector{as_json(mapping)};
    } catch (const YAML::Exception& problem) {
      errors_.add(at(problem.mark), fmt::format("in {}, {}", key.name, problem.msg));
      return std::nullopt;
    }
  }

  std::string name_;
  fs::path folder_;
  std::span<const Key> keys_;
  ErrorList& errors_;
  std::size_t keys_seen_ = 0;
  std::vector<Setting> settings_;
};

/// The items of "[a, b]". Nothing for any other text, such as the prompt "[user] Hello [bot]".
std::optional<std::vector<std::string>> as_yaml_list(const std::string& word) {
  if (!word.starts_with('[') || !word.ends_with(']')) return std::nullopt;
  try {
    return load_strict_yaml(word).as<std::vector<std::string>>();
  } catch (const YAML::Exception&) {
    return std::nullopt;
  }
}

/// Applies the rules for how many words a key takes.
Items items_of(std::vector<std::string> words, const Key* key, ErrorList& errors) {
  if (words.empty() && (key == nullptr || key->field.is_flag)) return std::vector<std::string>{"true"};
  if (key == nullptr) return words;
  if (key->field.is_list && words.size() == 1)
    return words[0] == "null" ? std::vector<std::string>{} : as_yaml_list(words[0]).value_or(words);
  if (words.size() == 1 || (key->field.is_list && !words.empty())) return words;
  errors.add(kCommandLine, words.empty() ? fmt::format("{} has no value; it must be {}", key->name, key->field.accepts)
                                         : fmt::format("{} takes one value, but '{}' follows it", key->name, words[1]));
  return std::nullopt;
}

std::vector<Setting> settings_in_words(std::span<const std::string> words, std::span<const Key> keys,
                                       ErrorList& errors) {
  const auto is_key = [](const std::string& word) { return word.starts_with("--"); };
  auto word = words.begin();
  for (; word != words.end() && !is_key(*word); ++word)
    errors.add(kCommandLine, fmt::format("unexpected '{}'; write a setting as --key value", *word));

  std::vector<Setting> settings;
  while (word != words.end()) {
    const std::size_t equals = word->find('=');
    std::string name = word->substr(0, equals).substr(2);
    std::replace(name.begin(), name.end(), '-', '_');
    const Key* key = find_key(keys, name);

    const auto next = std::find_if(word + 1, words.end(), is_key);
    std::vector<std::string> values(word + 1, next);
    if (equals != std::string::npos) values.insert(values.begin(), word->substr(equals + 1));
    if (const Items items = items_of(std::move(values), key, errors))
      settings.push_back({name, key, {.items = *items}, std::string(kCommandLine)});
    word = next;
  }
  return settings;
}

/// Fills a config from one source after another, and goes on past every error.
class ConfigBuilder {
 public:
  explicit ConfigBuilder(RunConfig& config) : config_(config), keys_(all_keys(config)) {}

  void add_yaml(const std::string& yaml, const std::string& name, const std::filesystem::path& folder) {
    std::vector<Setting> settings = YamlReader(name, folder, keys_, errors_).read(yaml);
    std::erase_if(settings, [](const Setting& setting) {
      return setting.key != nullptr && setting.value.items.empty() && may_be_blank(setting.key->name);
    });
    store(settings);
  }

  void add_words(std::span<const std::string> words) { store(settings_in_words(words, keys_, errors_)); }

  /// DPO compares sums of log-probabilities that differ by little, so noise from dropout or from FP8 casts can hide
  /// what it has learned. The rates are TRL's.
  void add_defaults_of_task() {
    constexpr double kDpoRate = 1e-6;
    constexpr double kDpoLoraRate = 1e-5;
    if (!config_.task.reads_pairs) return;
    if (!config_.dropout) config_.dropout = 0;
    if (!config_.origins.contains("precision")) config_.engine.precision = Precision::BF16;
    if (!config_.origins.contains("learning_rate"))
      config_.engine.learning_rate = config_.lora_r > 0 ? kDpoLoraRate : kDpoRate;
  }

  void add_deepspeed_file() { apply_deepspeed(config_, errors_); }

  /// Checks what depends on several keys. Throws ConfigError.
  void finish() {
    check_combinations();
    check_other_keys();
    errors_.throw_if_any();
  }

 private:
  /// Adds an error that opens with the key, at the place where it was set.
  void refuse(const std::string& key, std::string_view problem) {
    errors_.add(config_.origins.at(key), fmt::format("{} {}", key, problem));
  }

  void refuse_both(const std::string& key, const std::string& other) {
    refuse(key, fmt::format("and {} ({}) are both set; keep one", other, config_.origins.at(other)));
  }

  void check_combinations() {
    const RunConfig& c = config_;
    const bool has_test_split = c.dataset_name && c.dataset_test_split;
    if (c.validation_split > 0 && !c.validation_file.empty()) refuse_both("validation_split", "validation_file");
    if (c.validation_split > 0 && has_test_split) refuse_both("validation_split", "dataset_test_split");
    if (has_test_split && !c.validation_file.empty()) refuse_both("dataset_test_split", "validation_file");
    if (c.dataset_name && !c.train_file.empty()) refuse_both("dataset_name", "train_file");
    if (c.chat_template != NamedTemplate::OfModel && c.chat_template_path)
      refuse_both("chat_template", "chat_template_path");
    if (!c.train_file_weights.empty() && c.train_file_weights.size() != c.train_file.size())
      refuse("train_file_weights", fmt::format("needs a weight for each item of train_file, but has {} for {}",
                                               c.train_file_weights.size(), c.train_file.size()));
    if (c.loss_type && (c.loss_type != LossType::Nll) != c.task.reads_pairs)
      refuse("loss_type", fmt::format("cannot be {} when task is {}", value_of(c, "loss_type"), c.task.name));
    if (c.memory.activation_offloading == true && c.memory.gradient_checkpointing == false)
      refuse("activation_offloading",
             fmt::format("moves the inputs of recomputed blocks to the host, but gradient_checkpointing ({}) is false, "
                         "so none is recomputed; remove one of the two",
                         c.origins.at("gradient_checkpointing")));
    constexpr std::string_view kNeedsEvaluation =
        "needs data to evaluate on; set validation_file, dataset_test_split or validation_split";
    if (c.load_best_model_at_end && !c.evaluates()) refuse("load_best_model_at_end", kNeedsEvaluation);
    if (c.early_stopping_patience && !c.evaluates()) refuse("early_stopping_patience", kNeedsEvaluation);
  }

  /// Stores the settings of one source, over those of earlier sources.
  void store(const std::vector<Setting>& settings) {
    for (const Setting& setting : settings)
      std::erase_if(others_, [&](const Setting& earlier) { return earlier.name == setting.name; });
    std::map<std::string_view, std::string_view> seen;
    for (const Setting& setting : settings) {
      if (setting.key == nullptr) {
        others_.push_back(setting);
        continue;
      }
      if (const auto [first, is_new] = seen.emplace(setting.key->name, setting.origin); !is_new) {
        const std::string other = first->second == setting.origin ? "" : fmt::format(", first at {}", first->second);
        errors_.add(setting.origin, fmt::format("{} is set twice{}; keep one", setting.key->name, other));
      }
      store_value(*setting.key, setting.value, setting.origin);
    }
  }

  void store_value(const Key& key, const FieldText& value, const std::string& origin) {
    try {
      key.field.read(value);
      config_.origins[std::string(key.name)] = origin;
    } catch (const InputError& error) {
      const std::string_view note = note_on_other_values(key.name);
      errors_.add(origin, fmt::format("{} {}{}{}", key.name, error.what(), note.empty() ? "" : "; ", note));
    }
  }

  void check_other_keys() {
    using enum KeyStatus::Kind;
    std::vector<std::string_view> unused;
    for (const Setting& other : others_) {
      KeyStatus status = check_other_key(ascii::lower(other.name), other.value.items, config_);
      if (status.kind == Unknown) {
        const bool asks_nothing = other.value.items.empty() && key_probably_meant(other.name, keys_).empty();
        status = asks_nothing ? KeyStatus{WithoutEffect} : KeyStatus{Refused, explain_unknown_key(other.name, keys_)};
      }
      if (status.kind == Refused) errors_.add(other.origin, status.problem);
      if (status.kind == WithoutEffect) unused.push_back(other.name);
    }
    if (!unused.empty())
      config_.file_warnings.push_back(
          fmt::format("these keys of other trainers have no effect here: {}", fmt::join(unused, ", ")));
  }

  RunConfig& config_;
  std::vector<Key> keys_;
  std::vector<Setting> others_;  ///< Those that name none of our keys.
  ErrorList errors_;
};

std::string shown(const Key& key) {
  const std::vector<std::string> items = key.field.write();
  return items.empty() ? "unset" : fmt::format("{}", fmt::join(items, ", "));
}

}  // namespace

RunConfig read_config(const std::optional<std::filesystem::path>& file, std::span<const std::string> overrides) {
  RunConfig config;
  ConfigBuilder builder(config);
  if (file) {
    const std::string yaml = read_config_text(*file);
    // A pipe lies in no folder that its paths could mean.
    builder.add_yaml(yaml, file->string(), is_file(*file) ? file->parent_path() : "");
  }
  builder.add_words(overrides);
  builder.add_defaults_of_task();
  builder.add_deepspeed_file();
  builder.finish();
  return config;
}

RunConfig saved_config(const std::string& saved) {
  RunConfig config;
  ConfigBuilder builder(config);
  builder.add_yaml(saved, "the checkpoint's config", {});
  builder.finish();
  return config;
}

std::vector<std::string> changes_that_forbid_resuming(const std::string& saved, const RunConfig& config) {
  RunConfig before = saved_config(saved);
  RunConfig now = config;
  const std::vector<Key> old_keys = all_keys(before);
  const std::vector<Key> new_keys = all_keys(now);
  std::vector<std::string> changes;
  for (std::size_t i = 0; i < new_keys.size(); ++i) {
    const Key& was = old_keys[i];
    const Key& is = new_keys[i];
    const bool never_counted = !was.unused_because.empty() && !is.unused_because.empty();
    if (is.may_change || never_counted || was.field.write() == is.field.write()) continue;
    changes.push_back(fmt::format("{} was {} and is now {}", is.name, shown(was), shown(is)));
    // Neither file shows where such a value comes from.
    if (config.deepspeed && !config.origins.contains(is.name) && was.field.write().size() == 1)
      changes.back() += fmt::format(" by default (pass --{} {} to go on as before)", is.name, shown(was));
  }
  return changes;
}

std::vector<std::string> config_warnings(const RunConfig& config) {
  RunConfig copy = config;
  std::vector<std::string> warnings = config.file_warnings;
  for (const Key& key : all_keys(copy)) {
    if (!key.unused_because.empty() && config.origins.contains(key.name))
      warnings.push_back(fmt::format("{} has no effect: {}", config.where(key.name), key.unused_because));
  }
  return warnings;
}

}  // namespace fp8train::config

namespace fp8train {

std::string RunConfig::where(std::string_view key) const {
  const auto origin = origins.find(key);
  return origin == origins.end() ? std::string(key) : fmt::format("{}: {}", origin->second, key);
}

std::string RunConfig::locate(std::string_view message) const {
  const std::string_view key = message.substr(0, message.find(':'));
  return where(key).append(message.substr(key.size()));
}

}  // namespace fp8train
