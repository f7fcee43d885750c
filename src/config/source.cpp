#include "config/source.hpp"

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <optional>

#include "config/other_keys.hpp"
#include "config/yaml.hpp"
#include "io/ascii.hpp"

namespace fp8train::config {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCommandLine = "command line";
constexpr std::size_t kMaxConfigKeys = 1000;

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

}  // namespace

std::vector<Setting> settings_in_yaml(const std::string& yaml, const std::string& name, const fs::path& folder,
                                      std::span<const Key> keys, ErrorList& errors) {
  return YamlReader(name, folder, keys, errors).read(yaml);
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

}  // namespace fp8train::config
