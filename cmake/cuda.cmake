# Looks for the CUDA toolkit. Without one that works, everything else still builds. Sets
#   FP8TRAIN_HAS_CUDA_HEADERS  the backend's host code can be compiled, and tested in the emulator
#   FP8TRAIN_HAS_CUDA          nvcc compiles the kernels too, and the program has the backend
#   FP8TRAIN_HAS_NCCL          the host code of the NCCL communicator can be compiled
option(FP8TRAIN_WITH_CUDA "Build the CUDA backend, if the toolkit is installed" ON)
option(FP8TRAIN_WITH_NCCL "Connect GPUs with NCCL, if its header and MPI are installed" ON)
option(FP8TRAIN_CUDA_TESTS_ONLY "Build the CUDA backend only for the emulated tests, which need no nvcc run" OFF)
option(FP8TRAIN_LOCAL_GPUS "Without CMAKE_CUDA_ARCHITECTURES, build CUDA only for this machine's GPUs, if any" OFF)

include(${CMAKE_CURRENT_LIST_DIR}/cuda_architectures.cmake)

set(FP8TRAIN_HAS_CUDA_HEADERS OFF)
set(FP8TRAIN_HAS_CUDA OFF)
set(FP8TRAIN_HAS_NCCL OFF)
set(FP8TRAIN_OLDEST_CUDA 12.0) # The first with C++20.

# Sets `problem` to the reason why this nvcc cannot be used, or to nothing. enable_language() would stop CMake instead.
function(fp8train_try_nvcc nvcc host_compiler problem)
  set(${problem} "" PARENT_SCOPE)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(NOT version MATCHES "release ([0-9]+\\.[0-9]+)")
    set(${problem} "${nvcc} does not run" PARENT_SCOPE)
  elseif(CMAKE_MATCH_1 VERSION_LESS FP8TRAIN_OLDEST_CUDA)
    set(${problem} "${nvcc} is version ${CMAKE_MATCH_1}, and ${FP8TRAIN_OLDEST_CUDA} or later is needed" PARENT_SCOPE)
  elseif(NOT FP8TRAIN_WORKING_NVCC STREQUAL "${nvcc} ${CMAKE_MATCH_1} ${host_compiler}")
    set(tried "${nvcc} ${CMAKE_MATCH_1} ${host_compiler}")
    set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe)
    file(WRITE ${probe}.cu "#include <cmath>\n#include <memory>\n__global__ void kernel() {}\nint main() {}\n")
    separate_arguments(flags NATIVE_COMMAND "${CMAKE_CUDA_FLAGS} $ENV{CUDAFLAGS}")
    execute_process(COMMAND ${nvcc} ${flags} -ccbin ${host_compiler} -std=c++20 ${probe}.cu -o ${probe}
      RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(failed)
      set(${problem} "${nvcc} does not work with ${host_compiler} (CUDAHOSTCXX chooses another):\n${output}" PARENT_SCOPE)
    else()
      set(FP8TRAIN_WORKING_NVCC ${tried} CACHE INTERNAL "")
    endif()
  endif()
endfunction()

# For a target of .cu files. Keeps each kernel's use of registers beside its object file, and keeps nvcc's commands from
# the tools that read compile_commands.json, which understand the emulated build's.
function(fp8train_record_ptxas target)
  set(launcher ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/record_ptxas.sh ${CMAKE_CUDA_COMPILER_LAUNCHER})
  set_target_properties(${target} PROPERTIES CUDA_COMPILER_LAUNCHER "${launcher}" EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${target} PRIVATE -Xptxas=-v)
endfunction()

if(NOT FP8TRAIN_WITH_CUDA)
  return()
endif()

if(CMAKE_CUDA_COMPILER)
  set(FP8TRAIN_NVCC ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  set(FP8TRAIN_NVCC $ENV{CUDACXX})
else()
  find_program(FP8TRAIN_NVCC nvcc
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
endif()
if(NOT FP8TRAIN_NVCC)
  message(NOTICE "Building without CUDA: there is no nvcc (CUDACXX names one)")
  return()
endif()

# Only the user's choice is cached, so that one build folder can go from this machine's GPUs to all GPUs and back.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT "$ENV{CUDAARCHS}" STREQUAL "")
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "The GPUs to compile for")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  execute_process(COMMAND ${FP8TRAIN_NVCC} --list-gpu-code OUTPUT_VARIABLE known_gpus ERROR_QUIET)
  if(FP8TRAIN_LOCAL_GPUS)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
      RESULT_VARIABLE no_driver OUTPUT_VARIABLE local_gpus ERROR_QUIET)
    if(no_driver)
      set(local_gpus "")
    endif()
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" local_gpus "${local_gpus}")
    fp8train_cuda_architectures(CMAKE_CUDA_ARCHITECTURES "${known_gpus}" ${local_gpus})
    if(NOT CMAKE_CUDA_ARCHITECTURES)
      message(NOTICE "Building without CUDA: nvidia-smi shows no GPU of sm_80 or later. "
        "To build for another machine's, set CUDAARCHS: 80 for an A100, 90a for an H100")
      return()
    endif()
  endif()
endif()

if(CMAKE_CUDA_HOST_COMPILER)
  set(cuda_host_compiler ${CMAKE_CUDA_HOST_COMPILER})
elseif(DEFINED ENV{CUDAHOSTCXX})
  set(cuda_host_compiler $ENV{CUDAHOSTCXX})
else()
  set(cuda_host_compiler ${CMAKE_CXX_COMPILER})
endif()
fp8train_try_nvcc(${FP8TRAIN_NVCC} ${cuda_host_compiler} cuda_problem)
if(cuda_problem)
  message(WARNING "Building without CUDA: ${cuda_problem}")
  return()
endif()

set(CMAKE_CUDA_COMPILER ${FP8TRAIN_NVCC})
set(CMAKE_CUDA_HOST_COMPILER ${cuda_host_compiler})
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  fp8train_all_cuda_architectures(CMAKE_CUDA_ARCHITECTURES "${known_gpus}")
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY None) # The one library that needs it names it.
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # These do not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
if(CCACHE_PROGRAM AND NOT CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

find_package(CUDAToolkit QUIET)
find_path(FP8TRAIN_CUBLASLT_HEADERS cublasLt.h HINTS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH)
if(NOT TARGET CUDA::cudart_static OR NOT FP8TRAIN_CUBLASLT_HEADERS)
  message(WARNING "Building without CUDA: the toolkit of ${FP8TRAIN_NVCC} lacks cudart_static or cublasLt.h")
  return()
endif()

set(FP8TRAIN_HAS_CUDA_HEADERS ON)
if(FP8TRAIN_WITH_NCCL AND MPI_CXX_FOUND)
  find_path(FP8TRAIN_NCCL_HEADERS nccl.h HINTS ENV NCCL_HOME ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  if(FP8TRAIN_NCCL_HEADERS)
    set(FP8TRAIN_HAS_NCCL ON)
  else()
    message(STATUS "Building without NCCL: there is no nccl.h (NCCL_HOME names its folder)")
  endif()
endif()
if(NOT FP8TRAIN_CUDA_TESTS_ONLY)
  set(FP8TRAIN_HAS_CUDA ON)
  message(NOTICE "Building with CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}. CUDAARCHS names other GPUs")
endif()
