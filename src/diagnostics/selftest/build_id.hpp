#pragma once

#include <string>

namespace fp8train::selftest {

/// The linker's hash of the program or shared library that holds fp8train, in hexadecimal. Empty if it has none.
std::string build_id();

}  // namespace fp8train::selftest
