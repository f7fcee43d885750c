// Keys that are none of ours: what those of transformers, TRL, axolotl and LLaMA-Factory mean here, and what a typo
// probably meant. Their names are in lower case.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "config/keys.hpp"

namespace fp8train::config {

/// The one mapping of theirs whose entries are checked one by one.
inline constexpr std::string_view kTheirSection = "special_tokens.";

/// Our name for a key that they spell otherwise and mean the same by, and any other name as it is.
std::string_view canonical_name(std::string_view name);

/// Those names and ours, as the rows of a Markdown table.
std::string alias_rows();

/// Whether their files leave this key of ours without a value to ask for the default.
bool may_be_blank(std::string_view key);

/// What to add when this key of ours refuses a value, since they know more values. Often empty.
std::string_view note_on_other_values(std::string_view key);

struct KeyStatus {
  enum class Kind : std::uint8_t {
    Unknown,        ///< The key is none of theirs that we know.
    Met,            ///< It asks for nothing, or for what the config does anyway.
    WithoutEffect,  ///< It tunes their internals or reports, and leaves the result alone.
    Refused,
  };
  Kind kind = Kind::Unknown;
  std::string problem;  ///< Of one that is refused, with what to do.
};

/// Checks a key that is none of ours. `config` has all its own values.
KeyStatus check_other_key(std::string_view name, std::span<const std::string> items, const RunConfig& config);

/// The one of `keys` that `name` is a typo or a short form of. Empty unless that is likely.
std::string_view key_probably_meant(std::string_view name, std::span<const Key> keys);

/// Says why `name` is not among `keys`, and which of them was probably meant.
std::string explain_unknown_key(std::string_view name, std::span<const Key> keys);

}  // namespace fp8train::config
