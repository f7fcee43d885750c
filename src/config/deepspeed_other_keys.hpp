#pragma once

#include <span>
#include <string>
#include <vector>

#include "config/deepspeed_file.hpp"

namespace fp8train::job {

/// Judges the entries that set none of our keys, and returns the names of those without effect, a whole section as one
/// name. Adds a fault for one that would change the result, and for one that is unknown, since it might.
std::vector<std::string> names_without_effect(std::span<const DeepSpeedEntry> entries, Faults& faults);

}  // namespace fp8train::job
