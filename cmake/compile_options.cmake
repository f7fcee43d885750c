if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(CCACHE_PROGRAM ccache)
  if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

set(FP8TRAIN_WARNINGS
  -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor -Woverloaded-virtual
  -Wno-missing-field-initializers) # Option structs leave out the fields that keep their defaults.

# Gives a target of this project the private headers, the warnings and the floating-point rules.
function(fp8train_internal_target target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE fmt::fmt)
  if(fmt_VERSION VERSION_GREATER_EQUAL 12) # Its core.h lacks fmt::format otherwise.
    target_compile_definitions(${target} PRIVATE FMT_DEPRECATED_HEAVY_CORE)
  endif()
  set(options
    ${FP8TRAIN_WARNINGS}
    -ffp-contract=off # Only an explicit fma fuses, so that every device rounds alike.
    -fno-math-errno -fno-trapping-math
    $<$<BOOL:${FP8TRAIN_WERROR}>:-Werror>)
  if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND options -Wno-subobject-linkage) # It takes an included source for a header.
  endif()
  if(FP8TRAIN_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    list(APPEND options -Wno-pass-failed) # Loops with a sanitizer's checks in them cannot be vectorised.
  endif()
  if(FP8TRAIN_SANITIZE)
    list(APPEND options -fsanitize=${FP8TRAIN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PUBLIC -fsanitize=${FP8TRAIN_SANITIZE})
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")
  cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY [[${PROJECT_SOURCE_DIR}]] CALL fp8train_unite_folders ${target})")
endfunction()

# Under the sanitizers most code is not optimised, which halves the build. The code that does the arithmetic is.
if(FP8TRAIN_SANITIZE)
  set(FP8TRAIN_HOT_OPTIONS -O1)
endif()

# In a unity build, compiles the sources of each folder of a target together. Most of a file's time goes into its
# headers and their templates, which a folder's files share.
function(fp8train_unite_folders target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  get_target_property(base ${target} SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${base} NORMALIZE)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
