// What the commands share in reading their arguments.
#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"
#include "config/fields.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace fp8train::cli {

using Words = std::vector<std::string>;

/// Returns false if the words asked for help, which has then been printed.
bool parse(CLI::App& app, const Words& words);

/// Adds an option that is read, and refused, as a config key of the same type would be.
CLI::Option* add_field(CLI::App& app, const std::string& name, const config::Field& field, const std::string& help);

/// Adds --device and --threads.
void add_device_options(CLI::App& app, RunConfig& config);

}  // namespace fp8train::cli
