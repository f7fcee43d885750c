# A project of its own, which cross-compiles the CPU backend and the table of cases for AArch64. scripts/test-arm.sh
# builds it, and runs it under qemu-user.
cmake_minimum_required(VERSION 3.22)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(fp8train_arm LANGUAGES CXX)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_COMPILER_LAUNCHER ccache)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD ON)

# fp8train is configured against the host's packages. Only their headers are used, so no Arm build of them is needed.
execute_process(COMMAND g++ -print-multiarch OUTPUT_VARIABLE CMAKE_LIBRARY_ARCHITECTURE OUTPUT_STRIP_TRAILING_WHITESPACE)
add_compile_definitions(FMT_HEADER_ONLY)
set(FP8TRAIN_WERROR ON)
set(FP8TRAIN_WITH_CUDA OFF)
set(FP8TRAIN_WITH_CURL OFF)
set(FP8TRAIN_WITH_MPI OFF)
add_subdirectory(../../.. fp8train EXCLUDE_FROM_ALL)

get_target_property(sources fp8train SOURCES)
list(FILTER sources INCLUDE REGEX "TARGET_OBJECTS|/kernels/cpu/|/src/(core|backend/cpu|diagnostics/(cases|check))/")
list(FILTER sources EXCLUDE REGEX "/printable\\.cpp$") # It calls utf8proc; see table_test.cpp.
set_target_properties(fp8train PROPERTIES SOURCES "${sources}" INTERFACE_LINK_LIBRARIES "")

foreach(name neon table)
  add_executable(${name}_test ${name}_test.cpp)
  foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES)
    set_property(TARGET ${name}_test APPEND PROPERTY ${property} $<TARGET_PROPERTY:fp8train,${property}>)
  endforeach()
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(${name}_test PRIVATE fp8train -fopenmp)
endforeach()
target_compile_definitions(neon_test PRIVATE FP8TRAIN_CPU_NEON)
