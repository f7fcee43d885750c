# Makes fp8train_emulated, which takes the place of fp8train_cuda in test programs: the same host code and kernels, on
# the emulator and the mocks instead of NVIDIA's libraries.
find_package(Boost CONFIG QUIET COMPONENTS context)
if(NOT TARGET Boost::context)
  message(WARNING "Leaving out the tests of the CUDA backend, which need Boost.Context (libboost-context-dev)")
  return()
endif()

include(CheckCXXSourceRuns)
check_cxx_source_runs([[int main() { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")); }]]
  FP8TRAIN_HOST_HAS_AVX2)

# Has the host compiler read the .cu files among the arguments, for the targets of the calling directory.
function(fp8train_emulate_sources)
  set(options -include emulator/cuda_language.hpp -fno-strict-aliasing -Wno-unknown-pragmas
    $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
  if(NOT FP8TRAIN_SANITIZE) # These two checks are cheap, and as traps they need no library.
    list(APPEND options -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error)
  endif()
  if(FP8TRAIN_HOST_HAS_AVX2) # Otherwise every fmaf is a call.
    list(APPEND options -mavx2 -mfma)
  endif()
  list(FILTER ARGN INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
endfunction()

set(emulator_sources
  computer.cpp fiber.cpp grid.cpp memory.cpp pages.cpp ptx.cpp queues.cpp wgmma.cpp runtime_devices.cpp runtime_launch.cpp
  runtime_memory.cpp runtime_streams.cpp shared_memory.cpp tensor_bounds.cpp traps.cpp warp.cpp
  watched_pool.cpp runtime_capture.cpp runtime_graphs.cpp)
list(TRANSFORM emulator_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
get_target_property(kernel_sources fp8train FP8TRAIN_CUDA_KERNEL_SOURCES)
fp8train_emulate_sources(${kernel_sources})

add_library(fp8train_emulated STATIC ${emulator_sources} ${kernel_sources} $<TARGET_OBJECTS:fp8train_cuda_host>)
fp8train_internal_target(fp8train_emulated)
target_compile_options(fp8train_emulated PRIVATE ${FP8TRAIN_HOT_OPTIONS})
target_include_directories(fp8train_emulated PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(fp8train_emulated SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(fp8train_emulated PUBLIC fp8train PRIVATE Boost::context ${CMAKE_DL_LIBS})

set(make_gpu_memory _ZN8fp8train4cuda15make_gpu_memoryESt10shared_ptrINS0_6StreamEE) # See watched_pool.cpp.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/watched_pool.cpp PROPERTIES
  COMPILE_DEFINITIONS FP8TRAIN_MAKE_GPU_MEMORY="${make_gpu_memory}")
target_link_options(fp8train_emulated INTERFACE LINKER:--wrap=${make_gpu_memory})
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/backend/cuda/gpu_memory.cpp TARGET_DIRECTORY fp8train_cuda_host
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # The linker wraps only calls from other objects.

# Links a program with the emulated backend instead of the real one.
function(fp8train_use_emulator target)
  set_target_properties(${target} PROPERTIES FP8TRAIN_CUDA_LIBRARY fp8train_emulated)
  target_link_libraries(${target} PRIVATE fp8train_emulated)
endfunction()

# fp8train_add_cuda_tests(NAME SOURCES...) builds cuda_NAME_tests, whose tests have the label cuda.
function(fp8train_add_cuda_tests name)
  fp8train_emulate_sources(${ARGN})
  set(FP8TRAIN_TEST_LABEL cuda)
  fp8train_add_tests(cuda_${name} ${ARGN})
  fp8train_use_emulator(cuda_${name}_tests)
endfunction()
