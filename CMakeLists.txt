cmake_minimum_required(VERSION 3.22)
project(fp8train VERSION 0.1.0 DESCRIPTION "An FP8 training runtime" LANGUAGES CXX)

option(FP8TRAIN_BUILD_APPS "Build the program and the examples" ${PROJECT_IS_TOP_LEVEL})
option(FP8TRAIN_BUILD_TESTS "Build the tests, which need the program" ${PROJECT_IS_TOP_LEVEL})
option(FP8TRAIN_INSTALL "Add the rules that install fp8train" ${PROJECT_IS_TOP_LEVEL})
option(FP8TRAIN_WITH_ARROW "Read Parquet and Arrow files with Apache Arrow, if it is installed" ON)
option(FP8TRAIN_WITH_CURL "Download models with libcurl, if it is installed" ON)
option(FP8TRAIN_WITH_MPI "Train on several ranks with MPI, if it is installed" ON)
option(FP8TRAIN_PORTABLE "Link every library but glibc statically; needs GCC" OFF)
option(FP8TRAIN_WERROR "Treat warnings as errors" OFF)
set(FP8TRAIN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(FP8TRAIN_BUILD_TESTS AND NOT FP8TRAIN_BUILD_APPS)
  message(FATAL_ERROR "The tests need the program: set FP8TRAIN_BUILD_APPS=ON or FP8TRAIN_BUILD_TESTS=OFF")
endif()
if(BUILD_SHARED_LIBS)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON) # For the object libraries too.
endif()

include(cmake/compile_options.cmake)
include(third_party/dependencies.cmake)
include(cmake/arrow.cmake)
include(cmake/cuda.cmake)

add_library(fp8train)
add_library(fp8train::fp8train ALIAS fp8train)
target_include_directories(fp8train PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(fp8train PUBLIC cxx_std_20)
set_target_properties(fp8train PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
fp8train_internal_target(fp8train)

add_subdirectory(kernels)
add_subdirectory(src)
if(FP8TRAIN_HAS_ARROW) # The library runs it too.
  add_subdirectory(apps/arrow)
endif()

if(FP8TRAIN_BUILD_APPS)
  add_subdirectory(apps/fp8train)
  add_subdirectory(apps/distill)
  add_subdirectory(apps/mnist)
  add_subdirectory(apps/sft)
endif()

if(FP8TRAIN_INSTALL)
  include(cmake/install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/package.cmake)
  endif()
endif()

if(FP8TRAIN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
