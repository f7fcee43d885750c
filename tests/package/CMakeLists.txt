set(name "package: each GPU gets code that it can run")
add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/cuda_architectures_test.cmake)
set_tests_properties(${name} PROPERTIES LABELS package)

if(FP8TRAIN_INSTALL AND NOT FP8TRAIN_PORTABLE)
  set(name "package: the README's example builds and learns against a moved install")
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND}
    -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DBUILD_DIR=${PROJECT_BINARY_DIR} -DLIBDIR=${CMAKE_INSTALL_LIBDIR}
    -DHAS_ARROW=${FP8TRAIN_HAS_ARROW} -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER} -DPKG_CONFIG=${PKG_CONFIG_EXECUTABLE}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)
  set_tests_properties(${name} PROPERTIES LABELS package ENVIRONMENT ${FP8TRAIN_TEST_ENVIRONMENT})
endif()
