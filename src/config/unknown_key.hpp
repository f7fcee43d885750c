#pragma once

#include <span>
#include <string>
#include <string_view>

#include "config/keys.hpp"

namespace fp8train::job {

/// The one of `keys` that `name` is a slip or a short form of. Empty unless that is likely.
std::string_view key_probably_meant(std::string_view name, std::span<const Key> keys);

/// Says why `name` is not among `keys`, and which of them was probably meant.
std::string explain_unknown_key(std::string_view name, std::span<const Key> keys);

}  // namespace fp8train::job
