#include "config/config.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "config/deepspeed.hpp"
#include "config/errors.hpp"
#include "config/keys.hpp"
#include "config/other_keys.hpp"
#include "config/source.hpp"
#include "config/yaml.hpp"
#include "io/ascii.hpp"
#include "io/files.hpp"

namespace fp8train::config {
namespace {

/// Fills a config from one source after another, and goes on past every error.
class ConfigBuilder {
 public:
  explicit ConfigBuilder(RunConfig& config) : config_(config), keys_(all_keys(config)) {}

  void add_yaml(const std::string& yaml, const std::string& name, const std::filesystem::path& folder) {
    std::vector<Setting> settings = settings_in_yaml(yaml, name, folder, keys_, errors_);
    std::erase_if(settings, [](const Setting& setting) {
      return setting.key != nullptr && setting.value.items.empty() && may_be_blank(setting.key->name);
    });
    store(settings);
  }

  void add_words(std::span<const std::string> words) { store(settings_in_words(words, keys_, errors_)); }

  void add_deepspeed_file() { apply_deepspeed(config_, errors_); }

  /// Checks what depends on several keys. Throws ConfigError.
  void finish() {
    if (config_.validation_split > 0 && !config_.validation_file.empty())
      errors_.add(config_.origins.at("validation_split"),
                  fmt::format("validation_split and validation_file ({}) are both set; keep one",
                              config_.origins.at("validation_file")));
    check_other_keys();
    errors_.throw_if_any();
  }

 private:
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
