// NVIDIA's libraries, loaded on first use: linking them would cost every process, GPU or not, time and hundreds of MiB.
#pragma once

#include <string>

namespace fp8train::cuda {

struct Library {
  std::string name;
  std::string file;
  bool prefers_own = false;  ///< That of the toolkit that built this program comes before those on the library path.
};

/// Throws Error if the library or the function is missing. The library stays loaded for good.
void* find_function(const Library& library, const char* name);

}  // namespace fp8train::cuda
