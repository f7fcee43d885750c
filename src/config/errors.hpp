// Collects all that is wrong with a config, so that one round of editing is enough.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "fp8train/error.hpp"

namespace fp8train::config {

/// Its message has a line for each error. No line break in it comes from the user's text.
class ConfigError : public InputError {
 public:
  using InputError::InputError;
};

class ErrorList {
 public:
  /// `origin` is "sft.yaml:7", a file's name or "command line". An error that is there already is left out.
  void add(std::string_view origin, std::string_view problem);

  /// Throws ConfigError, with the errors of each source together and in the order of their lines.
  void throw_if_any() const;

 private:
  struct Entry {
    std::size_t source;
    std::size_t line;
    std::string text;
  };

  std::vector<std::string> sources_;
  std::vector<Entry> errors_;
  std::size_t left_out_ = 0;
};

}  // namespace fp8train::config
