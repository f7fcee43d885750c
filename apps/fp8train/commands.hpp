// The program's commands, and what they share in reading their arguments.
#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <string>
#include <vector>

#include "apps/fp8train/console.hpp"
#include "config/config.hpp"
#include "config/fields.hpp"

namespace fp8train::cli {

using Words = std::vector<std::string>;

inline constexpr int kExitDone = 0;

// Each takes the words after its name, and returns the exit status or throws.
int train_command(const Words& words, Console& console);
int eval_command(const Words& words, Console& console);
int preview_command(const Words& words, Console& console);
int generate_command(const Words& words, Console& console);
int chat_command(const Words& words, Console& console);
int export_command(const Words& words, Console& console);
int selftest_command(const Words& words, Console& console);
int bench_command(const Words& words, Console& console);

/// The list of commands, for --help.
std::string overview();

/// Returns false if the words asked for help, which has then been printed.
bool parse(CLI::App& app, const Words& words);

/// Adds an option that is read, and refused, as a config key of the same type would be.
CLI::Option* add_field(CLI::App& app, const std::string& name, const config::Field& field, const std::string& help);

/// Adds --device and --threads.
void add_device_options(CLI::App& app, RunConfig& config);

/// A command that reads a config file, and takes every word that it does not know as an override.
class ConfigCommand : public CLI::App {
 public:
  ConfigCommand(const std::string& description, const std::string& name);

  RunConfig read_config() const;

 private:
  std::filesystem::path file_;
};

}  // namespace fp8train::cli
