#pragma once

#include <yaml-cpp/mark.h>
#include <yaml-cpp/node/node.h>
#include <cstddef>
#include <filesystem>
#include <string>
#include "config/faults.hpp"
#include "io/encoding.hpp"

namespace fp8train::config {

/// A config's size, both as a file and with its aliases written out.
inline constexpr std::size_t kMaxConfigBytes = 1 << 20;
inline constexpr std::size_t kMaxConfigDepth = 32;

/// A config file or pipe as UTF-8. Throws InputError.
std::string read_config_text(const std::filesystem::path& file);

/// As YAML::Load(), but throws YAML::ParserException past the limits above, and where that would silently leave out
/// part of the text: after a second document's start, a stray comma, or a quote that is never closed.
YAML::Node load_whole_yaml(const std::string& text);

/// A value as JSON text, in which only what had no quotes can be a number or a truth value. Throws
/// YAML::ParserException for what JSON cannot hold: a key that is repeated or is no text, and bytes that are not UTF-8.
std::string as_json(const YAML::Node& node);

/// "sft.yaml:7".
std::string place_in(const std::string& file, const YAML::Mark& mark);

// What copying from a web page or a chat does to a config, and a parser's message does not name.

/// Returns `text` as it is if it reads as a mapping. Otherwise adds a fault for each line that is a Markdown fence, is
/// indented by a tab, or has a non-breaking space for a plain one, and mends those, so that its keys can still be
/// judged.
std::string mend_pasted_text(const std::string& text, const std::string& file, Faults& faults);

}  // namespace fp8train::config
