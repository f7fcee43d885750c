#include "backend/cuda/libraries.hpp"

#include <dlfcn.h>

#include <array>
#include <utility>

#include "core/check.hpp"

namespace fp8train::cuda {
namespace {

void load(const Library& library) {
  std::array<std::string, 3> folders{"", FP8TRAIN_CUDA_LIBRARY_DIR "/", "/usr/local/cuda/lib64/"};
  if (library.prefers_own) std::swap(folders[0], folders[1]);
  std::string problem;
  for (const std::string& folder : folders) {
    if (dlopen((folder + library.file).c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr) return;
    if (folder.empty()) problem = dlerror();
  }
  fail<Error>("could not load {} ({}); add the folder that holds {} to LD_LIBRARY_PATH", library.name, problem,
              library.file);
}

}  // namespace

void* find_function(const Library& library, const char* name) {
  // As the linker would: a definition in the program or in a library that it has loaded comes first.
  if (void* function = dlsym(RTLD_DEFAULT, name)) return function;
  load(library);
  if (void* function = dlsym(RTLD_DEFAULT, name)) return function;
  fail<Error>("{} has no function {}; install a newer version", library.name, name);
}

}  // namespace fp8train::cuda
