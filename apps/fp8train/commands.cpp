
#include "apps/fp8train/commands.hpp"

#include <CLI/CLI.hpp>

#include "config/keys.hpp"
#include "core/check.hpp"

namespace fp8train::cli {

bool parse(CLI::App& app, const Words& words) {
  try {
    app.parse(Words(words.rbegin(), words.rend()));  // CLI11 takes them from the back.
    return true;
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return false;
  } catch (const CLI::ParseError& error) {
    fail<InputError>("command line: {}; see '{} --help'", error.what(), app.get_name());
  }
}

CLI::Option* add_field(CLI::App& app, const std::string& name, const config::Field& field, const std::string& help) {
  const auto read = [name, field](const std::string& word) {
    try {
      field.read({.items = {word}});
    } catch (const InputError& error) {
      fail<InputError>("command line: {} {}", name, error.what());
    }
  };
  const Words value = field.write();
  return app.add_option_function<std::string>(name, read, help)
      ->type_name("")
      ->default_str(value.empty() ? "" : value[0]);
}

void add_device_options(CLI::App& app, RunConfig& config) {
  for (const config::Key& key : config::all_keys(config)) {
    if (key.name == "device" || key.name == "threads")
      add_field(app, fmt::format("--{}", key.name), key.field, std::string(key.help));
  }
}

ConfigCommand::ConfigCommand(const std::string& description, const std::string& name) : CLI::App(description, name) {
  add_field(*this, "--config", config::field::path_as_written(file_),
            "A YAML file of the keys that 'fp8train --help' lists")
      ->type_name("FILE");
  allow_extras();
}

RunConfig ConfigCommand::read_config() const {
  return config::read_config(file_.empty() ? std::nullopt : std::optional(file_), remaining());
}

}  // namespace fp8train::cli
