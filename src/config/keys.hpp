// The table of config keys, from which reading, writing, --help and docs/config.md all come.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "config/fields.hpp"

namespace fp8train::config {

inline constexpr double kSmallestLossScale = 1e-30;

struct Key {
  std::string_view name;
  Field field;
  std::string_view help;
  /// Why the key has no effect beside the config's other settings; empty if it has one.
  std::string unused_because;
  /// What it means to give no value, if the default is to give none.
  std::string unset;
  /// Whether a resumed run may have another value than the run that it continues.
  bool may_change = false;
};

struct KeyGroup {
  std::string_view title;
  std::vector<Key> keys;
};

/// Every key, tied to its member of `config`, which must outlive the result.
std::vector<KeyGroup> key_groups(RunConfig& config);

/// The same keys in one list.
std::vector<Key> all_keys(RunConfig& config);

/// A key's value as the user would write it, such as "O3" for "fp8.opt_level".
std::string value_of(const RunConfig& config, std::string_view name);

}  // namespace fp8train::config
