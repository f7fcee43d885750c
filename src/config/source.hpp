// Keys and values as a YAML file or a command line has them, before they are given a meaning.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "config/errors.hpp"
#include "config/keys.hpp"

namespace fp8train::config {

struct Setting {
  std::string name;  ///< As it was written.
  const Key* key;    ///< Null if the name is none of ours. A mapping in its value is then the item "...".
  FieldText value;
  std::string origin;  ///< "sft.yaml:7" or "command line".
};

/// Both add an error for bad syntax and for a list where one value belongs, and return the other settings.
/// `name` stands for the text in messages, and its relative paths start from `folder`.
std::vector<Setting> settings_in_yaml(const std::string& yaml, const std::string& name,
                                      const std::filesystem::path& folder, std::span<const Key> keys,
                                      ErrorList& errors);
std::vector<Setting> settings_in_words(std::span<const std::string> words, std::span<const Key> keys,
                                       ErrorList& errors);

}  // namespace fp8train::config
