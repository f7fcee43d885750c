# `cpack` in the build folder makes a tarball, and a .deb on a system that has Debian's tools.
set(CPACK_GENERATOR TGZ)
find_program(FP8TRAIN_DPKG_SHLIBDEPS dpkg-shlibdeps)
mark_as_advanced(FP8TRAIN_DPKG_SHLIBDEPS)
if(FP8TRAIN_DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()

set(CPACK_PACKAGE_CONTACT "The fp8train project")
set(CPACK_PACKAGE_DESCRIPTION "A program and a C++ library that train models in FP8, on CPUs and GPUs.")
set(CPACK_PACKAGE_FILE_NAME fp8train-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "/\\.cache/" "^${PROJECT_SOURCE_DIR}/(build|build-[^/]*|output)/")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

set(recommended "")
if(MPI_CXX_FOUND)
  list(APPEND recommended mpi-default-bin)
endif()
if(CURL_FOUND)
  list(APPEND recommended ca-certificates)
endif()
# What linking the static library needs. The program runs without it.
set(suggested "")
foreach(pair crypto:libssl-dev curl:libcurl4-openssl-dev fmt:libfmt-dev mpi:mpi-default-dev pcre2-8:libpcre2-dev
             utf8proc:libutf8proc-dev xxhash:libxxhash-dev yaml-cpp:libyaml-cpp-dev z:zlib1g-dev zip:libzip-dev)
  if(pair MATCHES "(.*):(.*)" AND CMAKE_MATCH_1 IN_LIST system_names)
    list(APPEND suggested ${CMAKE_MATCH_2})
  endif()
endforeach()
list(JOIN recommended ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS)
list(JOIN suggested ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)

include(CPack)
