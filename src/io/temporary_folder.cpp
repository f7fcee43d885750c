#include "io/temporary_folder.hpp"

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

#include "core/check.hpp"
#include "io/environment.hpp"

namespace fp8train {

TemporaryFolder::TemporaryFolder() {
  const std::string chosen = environment_variable({"TMPDIR"});
  const std::filesystem::path parent = chosen.empty() ? "/tmp" : chosen;
  std::string name = parent / "fp8train-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr)
    fail<Error>("{}: cannot make a temporary folder there: {}; set TMPDIR to another folder", parent.string(),
                std::generic_category().message(errno));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace fp8train
