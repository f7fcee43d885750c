// Jinja as transformers sets it up for chat templates. docs/models.md lists what is supported.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace fp8train::jinja {

struct Statement;

/// Immutable: copies are cheap, and threads may share one. Errors are InputErrors as "name:line: what is wrong".
class Template {
 public:
  Template(std::string_view source, std::string name);

  const std::string& name() const { return name_; }
  /// Fails once it has taken more than `steps`, which are explained in limits.hpp.
  Text render(const Dict& variables, std::uint64_t steps) const;

 private:
  std::string name_;
  std::shared_ptr<const std::vector<Statement>> block_;
};

}  // namespace fp8train::jinja
