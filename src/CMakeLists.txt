# Every source in these folders is part of the library, so a new file needs no line here.
foreach(folder core ops fp8 nn zero optim engine models generate io hub text data config trainer report diagnostics api)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(APPEND sources ${found})
endforeach()

if(CURL_FOUND)
  list(FILTER sources EXCLUDE REGEX "/io/http_absent\\.cpp$")
  target_link_libraries(fp8train PRIVATE CURL::libcurl OpenSSL::Crypto)
else()
  list(FILTER sources EXCLUDE REGEX "/io/(hash|http_curl)\\.cpp$")
endif()

target_sources(fp8train PRIVATE ${sources})
target_link_libraries(fp8train PRIVATE
  Iconv::Iconv nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp
  PkgConfig::FP8TRAIN_PCRE2 PkgConfig::FP8TRAIN_UTF8PROC PkgConfig::FP8TRAIN_XXHASH
  PkgConfig::FP8TRAIN_ZIP PkgConfig::FP8TRAIN_ZLIB)
target_link_options(fp8train PUBLIC LINKER:--build-id) # Tells one build's selftest results from another's.

set_source_files_properties(data/load_dataset.cpp engine/runtime.cpp TARGET_DIRECTORY fp8train
  PROPERTIES COMPILE_DEFINITIONS FP8TRAIN_VERSION="${PROJECT_VERSION}")
if(FP8TRAIN_HOT_OPTIONS) # Even empty options would take these files out of the unity build.
  list(FILTER sources INCLUDE REGEX "/diagnostics/(cases|check)/[^/]*$")
  set_source_files_properties(${sources} TARGET_DIRECTORY fp8train PROPERTIES COMPILE_OPTIONS "${FP8TRAIN_HOT_OPTIONS}")
endif()

# These choose their sources by what is installed.
add_subdirectory(backend)
add_subdirectory(comm)
