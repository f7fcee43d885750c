#include "config/yaml.hpp"

#include <fmt/core.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <string_view>
#include <vector>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/encoding.hpp"
#include "io/files.hpp"
#include "io/json.hpp"

namespace fp8train::config {
namespace {

/// Follows a parse, and throws at whatever would be left out or passes a limit.
class StrictHandler final : public YAML::EventHandler {
 public:
  /// Returns where the last scalar starts.
  static YAML::Mark parse(const std::string& text) {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    StrictHandler handler;
    while (parser.HandleNextDocument(handler)) ++handler.documents_;
    return handler.last_scalar_;
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // The parser does not pass a token that cannot start a document, and would start empty ones there forever.
    if (documents_ > 0 && mark.pos == document_start_) throw YAML::ParserException(mark, "unexpected punctuation");
    document_start_ = mark.pos;
  }
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor, const std::string& value) override {
    open(mark, anchor);
    size_ += value.size();
    close();
    last_scalar_ = mark;
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t anchor) override {
    anchored_sizes_[anchor] = 1;
    ++size_;
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchored_sizes_.find(anchor);
    if (found == anchored_sizes_.end()) throw YAML::ParserException(mark, "an alias lies inside what it refers to");
    size_ += found->second;
    if (size_ > kMaxConfigBytes) throw YAML::ParserException(mark, "the aliases make it too large for a config file");
  }

 private:
  struct OpenNode {
    YAML::anchor_t anchor;
    std::size_t size_before;
  };

  void open(const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (documents_ > 0)
      throw YAML::ParserException(mark, "a second document starts here; check the indentation and any '---'");
    if (open_nodes_.size() > kMaxConfigDepth)
      throw YAML::ParserException(mark, fmt::format("it is nested more than {} levels deep", kMaxConfigDepth));
    open_nodes_.push_back({anchor, size_++});
  }

  void close() {
    anchored_sizes_[open_nodes_.back().anchor] = size_ - open_nodes_.back().size_before;
    open_nodes_.pop_back();
  }

  int documents_ = 0;
  int document_start_ = 0;
  YAML::Mark last_scalar_;
  std::size_t size_ = 0;  ///< Nodes and their bytes so far, with aliases written out.
  std::vector<OpenNode> open_nodes_;
  std::map<YAML::anchor_t, std::size_t> anchored_sizes_;
};

std::string json_string(const YAML::Node& scalar) {
  try {
    return Json(scalar.Scalar()).dump();
  } catch (const Json::type_error&) {
    throw YAML::ParserException(scalar.Mark(), "a text is not UTF-8");
  }
}

std::string json_scalar(const YAML::Node& scalar) {
  if (scalar.Tag() != "?") return json_string(scalar);
  const std::string word = ascii::lower(scalar.Scalar());
  if (word == "true" || word == "yes" || word == "on") return "true";
  if (word == "false" || word == "no" || word == "off") return "false";
  return Json::parse(word, nullptr, false).is_number() ? word : json_string(scalar);
}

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
    const YAML::Node root = load_strict_yaml(text);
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

std::string as_json(const YAML::Node& node) {
  if (node.IsNull()) return "null";
  if (node.IsScalar()) return json_scalar(node);
  std::vector<std::string> parts;
  if (node.IsSequence()) {
    for (const YAML::Node& item : node) parts.push_back(as_json(item));
    return fmt::format("[{}]", fmt::join(parts, ", "));
  }
  std::set<std::string> names;
  for (const auto& entry : node) {
    if (!entry.first.IsScalar()) throw YAML::ParserException(entry.first.Mark(), "expected a key before the colon");
    if (!names.insert(entry.first.Scalar()).second)
      throw YAML::ParserException(entry.first.Mark(), fmt::format("'{}' is set twice", entry.first.Scalar()));
    parts.push_back(fmt::format("{}: {}", json_string(entry.first), as_json(entry.second)));
  }
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

std::string read_config_text(const std::filesystem::path& file) {
  return decode_text(read_file(file, kMaxConfigBytes), file.string());
}

std::string place_in(const std::string& file, const YAML::Mark& mark) {
  return fmt::format("{}:{}", file, std::max(mark.line, 0) + 1);
}

YAML::Node load_strict_yaml(const std::string& text) {
  const YAML::Mark last_scalar = StrictHandler::parse(text);
  try {
    StrictHandler::parse(text + "\n...\n");  // An open quote may run into the end of the file, but not into this.
  } catch (const YAML::ParserException& error) {
    if (error.msg == YAML::ErrorMsg::DOC_IN_SCALAR) throw YAML::ParserException(last_scalar, "a quote is never closed");
  }
  return YAML::Load(text);
}

std::string repair_pasted_text(const std::string& text, const std::string& file, ErrorList& errors) {
  if (reads_as_mapping(text)) return text;
  std::string repaired;
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; std::getline(lines, line); repaired += line + '\n') {
    const std::string origin = fmt::format("{}:{}", file, ++number);
    if (line.starts_with("```") || line.starts_with("~~~")) {
      errors.add(origin, "this line is a Markdown fence; remove it");
      line.clear();
    }
    if (!ascii::trim(line).starts_with('#') && has_stray_space(line)) {
      errors.add(origin,
                 "this line has a non-breaking space (U+00A0); type a plain one instead, or put the text in quotes");
      line = with_all_replaced(line, kNonBreakingSpace, " ");
    }
    if (is_indented_by_tab(line)) {
      errors.add(origin, "this line is indented by a tab; YAML needs spaces");
      line = with_all_replaced(line, "\t", "  ");
    }
  }
  return repaired;
}

}  // namespace fp8train::config
