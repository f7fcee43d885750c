// The table of keys as text: resolved_config.yaml, --help and docs/config.md.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <sstream>
#include <utility>

#include "config/config.hpp"
#include "config/keys.hpp"
#include "config/other_keys.hpp"

namespace fp8train::config {
namespace {

constexpr std::string_view kReferenceIntroduction = R"(# Config reference

A config is a YAML file. `fp8train --config-reference` prints this page.

- The command line overrides the file: `--learning_rate 1e-5`, `--train_file a.jsonl b.jsonl`. `[]` is the empty list,
  and `null` restores a default that is not a fixed value.
- A dotted key may also be nested. Keys and choices are case-insensitive.
- Relative paths in a file start from its folder, except `output_dir`. `~` is the home folder.
- An unknown, repeated or invalid key is an error. A key that has no effect gets a warning.
- Keys marked † may change when a run resumes, if the global batch and the training data stay the same.
)";

std::string quoted_for_yaml(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      result += {'\\', c};
    } else if (c == '\n') {
      result += "\\n";
    } else if (std::iscntrl(static_cast<unsigned char>(c)) != 0) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
      result += c;
    }
  }
  return result + '"';
}

std::string yaml_value(const Field& field) {
  std::vector<std::string> items = field.write();
  for (std::string& item : items) {
    if (field.is_text || item == "off") item = quoted_for_yaml(item);  // YAML 1.1 reads a bare `off` as false.
  }
  if (field.is_list) return fmt::format("[{}]", fmt::join(items, ", "));
  return items.empty() ? "null" : items[0];
}

std::string default_of(const Key& key, std::string_view quote) {
  if (!key.unset.empty()) return key.unset;
  return fmt::format("{0}{1}{0}", quote, fmt::join(key.field.write(), ", "));
}

std::string wrapped(const std::string& text, std::size_t indent) {
  constexpr std::size_t kWidth = 100;
  std::string result;
  std::string line;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (!line.empty() && line.size() + 1 + word.size() > kWidth) result += std::exchange(line, "") + '\n';
    line += line.empty() ? std::string(indent, ' ') + word : ' ' + word;
  }
  return result + line + '\n';
}

}  // namespace

std::string to_yaml(const RunConfig& config) {
  RunConfig copy = config;
  RunConfig defaults;
  const std::vector<Key> default_keys = all_keys(defaults);
  auto default_key = default_keys.begin();
  std::string text = "# Every setting of the run. Commented ones are not needed to repeat it.\n";
  for (const KeyGroup& group : key_groups(copy)) {
    text += fmt::format("\n# {}\n", group.title);
    for (const Key& key : group.keys) {
      const std::vector<std::string> items = key.field.write();
      const bool is_default = items == (default_key++)->field.write();
      // Uncommented, an unused default would cause a warning that the run itself did not get, and a blank an error.
      const bool unused = is_default && (!key.unused_because.empty() || items == std::vector<std::string>{""});
      // The other keys hold that file's values, so that the run repeats even if it has changed or gone.
      const bool commented = unused || key.name == "deepspeed";
      text += fmt::format("{}{}: {}\n", commented ? "# " : "", key.name, yaml_value(key.field));
    }
  }
  return text;
}

std::string config_help() {
  constexpr std::size_t kHelpIndent = 6;
  RunConfig defaults;
  std::string text;
  for (const KeyGroup& group : key_groups(defaults)) {
    text += fmt::format("\n{}:\n", group.title);
    for (const Key& key : group.keys) {
      text += fmt::format("  --{} [{}]\n", key.name, default_of(key, ""));
      text += wrapped(fmt::format("{} Takes {}.", key.help, key.field.accepts), kHelpIndent);
    }
  }
  return text;
}

std::string config_reference() {
  RunConfig defaults;
  std::string text(kReferenceIntroduction);
  for (const KeyGroup& group : key_groups(defaults)) {
    text += fmt::format("\n## {}\n\n| Key | Default | Takes | Meaning |\n|---|---|---|---|\n", group.title);
    for (const Key& key : group.keys)
      text += fmt::format("| `{}`{} | {} | {} | {} |\n", key.name, key.may_change ? " †" : "", default_of(key, "`"),
                          key.field.accepts, key.help);
  }
  return text +
         "\n## Other names\n\nOther trainers' names for these keys are accepted.\n\n| Name | Sets |\n|---|---|\n" +
         alias_rows();
}

}  // namespace fp8train::config
