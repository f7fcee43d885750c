#pragma once

#include <span>
#include <string>
#include <string_view>

#include "train/config/keys.hpp"

namespace fp8train::job {

/// Our name for a key that TRL or axolotl spells otherwise and means the same by, and any other name as it is.
std::string_view our_spelling(std::string_view name);

/// Those names and ours, as the rows of a Markdown table.
std::string spelling_rows();

/// Says why `name` is not among `keys`, and which of them was probably meant.
std::string explain_unknown_key(std::string_view name, std::span<const Key> keys);

}  // namespace fp8train::job
