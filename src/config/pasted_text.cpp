#include "config/pasted_text.hpp"

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>
#include <string_view>

#include "config/yaml.hpp"
#include "io/ascii.hpp"

namespace fp8train::job {
namespace {

constexpr std::string_view kNonBreakingSpace = "\u00A0";

std::string with_all_replaced(std::string_view text, std::string_view old, std::string_view replacement) {
  std::string result;
  for (std::size_t found = text.find(old); found != std::string_view::npos; found = text.find(old)) {
    result.append(text.substr(0, found)).append(replacement);
    text.remove_prefix(found + old.size());
  }
  return result.append(text);
}

/// Whether a non-breaking space stands where YAML needs a plain one. Between two words it is only text.
bool has_stray_space(std::string_view text) {
  const std::string tight = with_all_replaced(ascii::trim(text), " ", "");
  const std::string space(kNonBreakingSpace);
  return tight.starts_with(space) || tight.ends_with(space) || tight.starts_with('-' + space) ||
         tight.find(':' + space) != std::string::npos || tight.find(space + '#') != std::string::npos;
}

/// The parser takes such a space for a letter, so it often succeeds, with the wrong keys or values.
bool holds_stray_space(const YAML::Node& node) {
  if (node.IsScalar()) return node.Tag() == "?" && has_stray_space(node.Scalar());
  return std::any_of(node.begin(), node.end(), [&](const auto& child) {
    return node.IsMap() ? holds_stray_space(child.first) || holds_stray_space(child.second) : holds_stray_space(child);
  });
}

bool reads_as_mapping(const std::string& text) {
  try {
    const YAML::Node root = load_whole_yaml(text);
    return root.IsMap() && !holds_stray_space(root);
  } catch (const YAML::Exception&) {
    return false;
  }
}

/// Only before a key without quotes or a list's item: JSON and the text of a prompt may be indented by tabs.
bool is_indented_by_tab(std::string_view line) {
  const std::size_t start = line.find_first_not_of(" \t");
  if (start == std::string_view::npos || line.find('\t') > start) return false;
  line.remove_prefix(start);
  return line.starts_with("- ") ||
         (line.find(':') != std::string_view::npos && ascii::is_plain_name(line.substr(0, line.find(':'))));
}

}  // namespace

std::string mend_pasted_text(const std::string& text, const std::string& file, Faults& faults) {
  if (reads_as_mapping(text)) return text;
  std::string mended;
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; std::getline(lines, line); mended += line + '\n') {
    const std::string origin = fmt::format("{}:{}", file, ++number);
    if (line.starts_with("```") || line.starts_with("~~~")) {
      faults.add(origin, "this line is a Markdown fence; remove it");
      line.clear();
    }
    if (!ascii::trim(line).starts_with('#') && has_stray_space(line)) {
      faults.add(origin,
                 "this line has a non-breaking space (U+00A0); type a plain one instead, or put the text in quotes");
      line = with_all_replaced(line, kNonBreakingSpace, " ");
    }
    if (is_indented_by_tab(line)) {
      faults.add(origin, "this line is indented by a tab; YAML needs spaces");
      line = with_all_replaced(line, "\t", "  ");
    }
  }
  return mended;
}

}  // namespace fp8train::job
