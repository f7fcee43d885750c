#include "config/deepspeed_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>
#include <span>

#include "config/pasted_text.hpp"
#include "config/yaml.hpp"
#include "io/ascii.hpp"

namespace fp8train::job {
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
  Flattener(std::string file, std::vector<DeepSpeedEntry>& entries, Faults& faults)
      : file_(std::move(file)), entries_(entries), faults_(faults) {}

  void add_section(const YAML::Node& section, const std::string& prefix) {
    for (const auto& pair : section) {
      const YAML::Node value = pair.second;
      DeepSpeedEntry entry = {.name = prefix + pair.first.Scalar(),
                              .is_list = value.IsSequence(),
                              .origin = place_in(file_, pair.first.Mark())};
      if (entry.name.size() > kLongestName) {
        faults_.add(entry.origin, fmt::format("a key is longer than {} characters", kLongestName));
      } else if (!pair.first.IsScalar()) {
        faults_.add(entry.origin, "expected a key before the colon");
      } else if (!names_.insert(entry.name).second) {
        entry.reject("is set twice; keep one", faults_);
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
  Faults& faults_;
  std::set<std::string> names_;
};

}  // namespace

bool DeepSpeedEntry::is_in(std::string_view part) const {
  return name.starts_with(part) && (name.size() == part.size() || name[part.size()] == '.');
}

std::string DeepSpeedEntry::word() const { return ascii::lower(fmt::format("{}", fmt::join(items, ", "))); }

void DeepSpeedEntry::reject(std::string_view problem, Faults& faults) const {
  faults.add(origin, fmt::format("{} {}", name, problem));
}

// JSON is YAML too, whose parser tells each key's line and leaves numbers as they were written.
DeepSpeedFile read_deepspeed_file(const std::filesystem::path& path, Faults& faults) {
  auto [text, warning] = read_config_text(path);
  DeepSpeedFile file = {.warning = std::move(warning)};
  blank_comments(text);
  text = mend_pasted_text(text, path.string(), faults);
  if (!ascii::trim(text).starts_with('{')) {
    faults.add(path.string(), "expected a JSON object, which starts with '{'");
    return file;
  }
  try {
    Flattener(path.string(), file.entries, faults).add_section(load_whole_yaml(text), "");
  } catch (const YAML::Exception& problem) {
    const bool unclosed =
        problem.msg == YAML::ErrorMsg::END_OF_MAP_FLOW || problem.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW;
    faults.add(place_in(path.string(), problem.mark),
               "invalid JSON: " +
                   (unclosed ? "a comma, colon or closing bracket is missing here or just before" : problem.msg));
  }
  return file;
}

}  // namespace fp8train::job
