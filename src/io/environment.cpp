#include "io/environment.hpp"

#include <cstdlib>
#include <cstring>

#include "io/ascii.hpp"
#include "io/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

/// Replaces $NAME and ${NAME}, as Python's os.path.expandvars does: those that are not set stay as they are.
std::string expand_variables(std::string text) {
  constexpr std::string_view kInName = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (std::size_t dollar = 0; (dollar = text.find('$', dollar)) != std::string::npos;) {
    const std::size_t braces = text[dollar + 1] == '{' ? 1 : 0;
    const std::size_t first = dollar + 1 + braces;
    const std::size_t end =
        braces > 0 ? text.find('}', first) : std::min(text.find_first_not_of(kInName, first), text.size());
    const char* value = end == std::string::npos ? nullptr : std::getenv(text.substr(first, end - first).c_str());
    if (value != nullptr) text.replace(dollar, end + braces - dollar, value);
    dollar += value != nullptr ? std::strlen(value) : 1;
  }
  return text;
}

}  // namespace

std::string environment_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && !ascii::trim(value).empty()) return std::string(ascii::trim(value));
  }
  return "";
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& parent, std::string_view child) {
  for (const char* name : names) {
    if (const std::string value = environment_variable({name}); !value.empty())
      return expand_variables(with_home(value, name));
  }
  return parent.empty() ? parent : parent / child;
}

fs::path user_cache_folder() { return path_variable({"XDG_CACHE_HOME"}, environment_variable({"HOME"}), ".cache"); }

fs::path own_cache_folder() { return path_variable({"FP8TRAIN_CACHE"}, user_cache_folder(), "fp8train"); }

}  // namespace fp8train
