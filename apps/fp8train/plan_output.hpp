// What --dry-run prints.
#pragma once

#include <string>
#include <string_view>

#include "trainer/dry_run.hpp"

namespace fp8train::cli {

/// `unit` is what a token is, in the plural.
std::string describe(const trainer::DryRun& plan, std::string_view unit);

std::string to_json(const trainer::DryRun& plan);

}  // namespace fp8train::cli
