// The keys and values of a DeepSpeed file, before they are given a meaning.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "config/faults.hpp"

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
  /// Adds the fault "origin: name problem".
  void reject(std::string_view problem, Faults& faults) const;
};

struct DeepSpeedFile {
  std::vector<DeepSpeedEntry> entries;  ///< In the file's order, without those that are null.
};

/// Beyond JSON, takes the `Infinity` that Python writes, comments and trailing commas.
/// Throws InputError if the file cannot be read, and adds a fault for whatever is wrong in it.
DeepSpeedFile read_deepspeed_file(const std::filesystem::path& path, Faults& faults);

/// Judges the entries that set none of our keys, and returns the names of those without effect, a whole section as one
/// name. Adds a fault for one that would change the result, and for one that is unknown, since it might.
std::vector<std::string> names_without_effect(std::span<const DeepSpeedEntry> entries, Faults& faults);

}  // namespace fp8train::config
