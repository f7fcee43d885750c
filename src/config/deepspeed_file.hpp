// The keys and values of a DeepSpeed file, and which of them can be ignored.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/errors.hpp"

namespace fp8train::config {

struct DeepSpeedEntry {
  std::string name;                ///< With its sections: "fp16.enabled".
  std::vector<std::string> items;  ///< One, unless it is a list.
  bool is_list = false;
  std::string origin;  ///< "ds_config.json:7".

  /// Whether this is the key `part`, or lies in that section.
  bool is_in(std::string_view part) const;
  /// The value, in lower case.
  std::string word() const;
  /// Adds the error "origin: name problem".
  void reject(std::string_view problem, ErrorList& errors) const;
};

/// In the file's order, without those that are null. Beyond JSON, takes Python's `Infinity`, comments and trailing
/// commas. Throws InputError if the file cannot be read, and adds an error for whatever is wrong in it.
std::vector<DeepSpeedEntry> read_deepspeed_file(const std::filesystem::path& path, ErrorList& errors);

/// Checks the entries that set none of our keys, and returns the names of those without effect, a section as one name.
/// Adds an error for one that would change the result, and for one that is unknown, since it might.
std::vector<std::string> names_without_effect(std::span<const DeepSpeedEntry> entries, ErrorList& errors);

}  // namespace fp8train::config
