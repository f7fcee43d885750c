#include "train/config/source.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <optional>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "train/config/unknown_key.hpp"
#include "train/config/yaml.hpp"

namespace fp8train::job {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCommandLine = "command line";

const Key& find_key(std::span<const Key> keys, const std::string& name, std::string_view origin) {
  const std::string ours(our_spelling(ascii::lower(name)));
  const auto found = std::find_if(keys.begin(), keys.end(), [&](const Key& key) { return key.name == ours; });
  if (found == keys.end()) fail<InputError>("{}: {}", origin, explain_unknown_key(name, keys));
  return *found;
}

class YamlReader {
 public:
  YamlReader(std::string name, fs::path folder, std::span<const Key> keys)
      : name_(std::move(name)), folder_(std::move(folder)), keys_(keys) {}

  std::vector<Setting> read(const std::string& yaml) {
    try {
      const YAML::Node root = load_whole_yaml(yaml);
      if (!root.IsNull() && !root.IsMap()) fail<InputError>("{}: expected lines of 'key: value'", at(root.Mark()));
      read_section(root, "");
    } catch (const YAML::Exception& problem) {
      fail<InputError>("{}: not valid YAML: {}", at(problem.mark), problem.msg);
    }
    return std::move(settings_);
  }

 private:
  std::string at(const YAML::Mark& mark) const { return place_in(name_, mark); }

  bool is_section(const std::string& name) const {
    const std::string prefix = ascii::lower(name) + '.';
    return std::any_of(keys_.begin(), keys_.end(), [&](const Key& key) { return key.name.starts_with(prefix); });
  }

  void read_section(const YAML::Node& section, const std::string& prefix) {
    for (const auto& entry : section) {
      const std::string origin = at(entry.first.Mark());
      if (!entry.first.IsScalar()) fail<InputError>("{}: expected a key before the colon", origin);
      const std::string name = prefix + entry.first.Scalar();
      if (is_section(name) && (entry.second.IsMap() || entry.second.IsNull())) {
        read_section(entry.second, name + '.');
      } else {
        const Key& key = find_key(keys_, name, origin);
        settings_.push_back({&key, {items_of(entry.second, key, origin), folder_}, origin});
      }
    }
  }

  std::vector<std::string> items_of(const YAML::Node& value, const Key& key, const std::string& origin) const {
    if (value.IsNull()) return {};
    if (value.IsScalar()) return {value.Scalar()};
    if (value.IsMap() && key.field.is_mapping) return {as_json(value)};
    if (value.IsMap() || !key.field.is_list)
      fail<InputError>("{}: {} must be {}, not {}", origin, key.name, key.field.accepts,
                       value.IsMap() ? "a mapping" : "a list");
    std::vector<std::string> items;
    for (const YAML::Node& item : value) {
      if (!item.IsScalar())
        fail<InputError>("{}: item {} of {} is not a text; put it in quotes", item.IsNull() ? origin : at(item.Mark()),
                         items.size() + 1, key.name);
      items.push_back(item.Scalar());
    }
    return items;
  }

  std::string name_;
  fs::path folder_;
  std::span<const Key> keys_;
  std::vector<Setting> settings_;
};

/// The items of "[a, b]". Nothing for any other text, such as the prompt "[user] Hello [bot]".
std::optional<std::vector<std::string>> as_yaml_list(const std::string& word) {
  if (!word.starts_with('[') || !word.ends_with(']')) return std::nullopt;
  try {
    return load_whole_yaml(word).as<std::vector<std::string>>();
  } catch (const YAML::Exception&) {
    return std::nullopt;
  }
}

/// Applies the rules for how many words a key takes.
std::vector<std::string> items_of(std::vector<std::string> words, const Key& key) {
  if (words.empty()) {
    if (key.field.is_flag) return {"true"};
    fail<InputError>("{}: {} has no value; it must be {}", kCommandLine, key.name, key.field.accepts);
  }
  if (key.field.is_list && words.size() == 1 && words[0] == "null") return {};
  if (key.field.is_list) return words.size() == 1 ? as_yaml_list(words[0]).value_or(words) : words;
  if (words.size() > 1)
    fail<InputError>("{}: {} takes one value, but '{}' follows it", kCommandLine, key.name, words[1]);
  return words;
}

}  // namespace

std::vector<Setting> settings_in_yaml(const std::string& yaml, const std::string& name, const fs::path& folder,
                                      std::span<const Key> keys) {
  return YamlReader(name, folder, keys).read(yaml);
}

std::vector<Setting> settings_in_words(std::span<const std::string> words, std::span<const Key> keys) {
  const auto is_key = [](const std::string& word) { return word.starts_with("--"); };
  std::vector<Setting> settings;
  for (auto word = words.begin(); word != words.end();) {
    if (!is_key(*word)) fail<InputError>("{}: unexpected '{}'; write a setting as --key value", kCommandLine, *word);
    const std::size_t equals = word->find('=');
    std::string name = word->substr(0, equals).substr(2);
    std::replace(name.begin(), name.end(), '-', '_');
    const Key& key = find_key(keys, name, kCommandLine);

    const auto next = std::find_if(word + 1, words.end(), is_key);
    std::vector<std::string> values(word + 1, next);
    if (equals != std::string::npos) values.insert(values.begin(), word->substr(equals + 1));
    settings.push_back({&key, {.items = items_of(std::move(values), key)}, std::string(kCommandLine)});
    word = next;
  }
  return settings;
}

}  // namespace fp8train::job
