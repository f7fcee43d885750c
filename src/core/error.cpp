#include "fp8train/error.hpp"

#include "core/printable.hpp"

namespace fp8train {

Error::Error(const std::string& message) : std::runtime_error(printable(message, LineBreaks::Keep)) {}

}  // namespace fp8train
