# Under FP8TRAIN_PORTABLE: has the searches in dependencies.cmake find static libraries, and defines the targets of
# the three packages whose own CMake files offer only shared ones. Compile flags stay those of an ordinary build, so
# ccache serves both.
if(BUILD_SHARED_LIBS)
  message(FATAL_ERROR "FP8TRAIN_PORTABLE needs BUILD_SHARED_LIBS=OFF")
endif()
add_link_options(-static-libstdc++ -static-libgcc)

foreach(library OpenMP_gomp_LIBRARY:gomp FP8TRAIN_YAML_LIBRARY:yaml-cpp
                pkgcfg_lib_FP8TRAIN_PCRE2_pcre2-8:pcre2-8 pkgcfg_lib_FP8TRAIN_UTF8PROC_utf8proc:utf8proc
                pkgcfg_lib_FP8TRAIN_XXHASH_xxhash:xxhash pkgcfg_lib_FP8TRAIN_ZLIB_z:z)
  string(REPLACE ":" ";" library ${library})
  list(GET library 0 variable)
  list(GET library 1 name)
  find_library(${variable} lib${name}.a HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
endforeach()

# Debian and Ubuntu have no libzip.a, so it is compiled once from their source package.
set(libzip_folder ${PROJECT_BINARY_DIR}/libzip)
find_library(pkgcfg_lib_FP8TRAIN_ZIP_zip libzip.a HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
if(NOT pkgcfg_lib_FP8TRAIN_ZIP_zip)
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/build-libzip.sh ${libzip_folder} COMMAND_ERROR_IS_FATAL ANY)
  find_library(pkgcfg_lib_FP8TRAIN_ZIP_zip libzip.a HINTS ${libzip_folder}/build/lib REQUIRED)
endif()

add_library(yaml-cpp::yaml-cpp STATIC IMPORTED)
set_target_properties(yaml-cpp::yaml-cpp PROPERTIES IMPORTED_LOCATION ${FP8TRAIN_YAML_LIBRARY})

# Debian has no libfmt.a. fmt's header-only form is compiled once, with every function kept, rather than in each file.
add_library(fp8train_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cpp)
target_compile_options(fp8train_fmt PRIVATE -O0 -fkeep-inline-functions)
target_compile_definitions(fp8train_fmt INTERFACE FMT_SHARED)
add_library(fmt::fmt ALIAS fp8train_fmt)

# Nor a libspdlog.a. One file uses spdlog, whose headers do without the library unless told otherwise.
add_library(spdlog::spdlog INTERFACE IMPORTED)
target_compile_definitions(spdlog::spdlog INTERFACE SPDLOG_FMT_EXTERNAL)
target_link_libraries(spdlog::spdlog INTERFACE fmt::fmt)

# The static libstdc++ calls arc4random, which alone would raise the oldest usable glibc from 2.35 to 2.36.
add_library(fp8train_arc4random OBJECT ${CMAKE_CURRENT_LIST_DIR}/arc4random.cpp)
