// Reading YAML strictly, with errors that name the cause.
#pragma once

#include <yaml-cpp/mark.h>
#include <yaml-cpp/node/node.h>

#include <cstddef>
#include <filesystem>
#include <string>

#include "config/errors.hpp"

namespace fp8train::config {

/// A config's size, both as a file and with its aliases written out.
inline constexpr std::size_t kMaxConfigBytes = 1 << 20;
inline constexpr std::size_t kMaxConfigDepth = 32;

/// A config file or pipe as UTF-8. Throws InputError.
std::string read_config_text(const std::filesystem::path& file);

/// As YAML::Load(), but throws YAML::ParserException past the limits above, and where that would silently leave out
/// part of the text: after a second document's start, a stray comma, or a quote that is never closed.
YAML::Node load_strict_yaml(const std::string& text);

/// A value as JSON text, in which only what had no quotes can be a number or a truth value. Throws
/// YAML::ParserException for what JSON cannot hold: a key that is repeated or is no text, and bytes that are not UTF-8.
std::string as_json(const YAML::Node& node);

/// "sft.yaml:7".
std::string place_in(const std::string& file, const YAML::Mark& mark);

/// Names what copying from a web page does to a config, which the parser's message would not: a Markdown fence, a tab
/// as indentation, a non-breaking space. Adds an error for each and repairs it, so that the keys can still be checked.
/// Text that reads as a mapping is returned as it is.
std::string repair_pasted_text(const std::string& text, const std::string& file, ErrorList& errors);

}  // namespace fp8train::config
