include(Catch)

add_library(fp8train_test_support STATIC support/main.cpp support/files.cpp support/ranks.cpp support/tiny_lm.cpp)
fp8train_internal_target(fp8train_test_support)
target_link_libraries(fp8train_test_support PUBLIC fp8train Catch2::Catch2)
target_include_directories(fp8train_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(fp8train_test_support PRIVATE FP8TRAIN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

function(fp8train_add_test_program name)
  add_executable(${name}_tests ${ARGN})
  fp8train_internal_target(${name}_tests)
  target_link_libraries(${name}_tests PRIVATE fp8train_test_support)
  target_compile_options(${name}_tests PRIVATE -O0) # Assertion macros are slow to optimise.
  if(FP8TRAIN_SANITIZE MATCHES undefined) # In the tests' own code, these checks of every pointer slow the build.
    target_compile_options(${name}_tests PRIVATE -fno-sanitize=null,vptr,pointer-overflow)
  endif()
  set_target_properties(${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

set(FP8TRAIN_TEST_ENVIRONMENT XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/tests/cache) # Opening a GPU writes there.

# fp8train_add_tests(NAME SOURCES...) builds NAME_tests. Each test case becomes a CTest test with the label NAME,
# or FP8TRAIN_TEST_LABEL if that is set.
function(fp8train_add_tests name)
  if(NOT FP8TRAIN_TEST_LABEL)
    set(FP8TRAIN_TEST_LABEL ${name})
  endif()
  fp8train_add_test_program(${name} ${ARGN})
  catch_discover_tests(${name}_tests TEST_PREFIX "${name}: "
    PROPERTIES LABELS ${FP8TRAIN_TEST_LABEL} SKIP_REGULAR_EXPRESSION "SKIPPED:" ENVIRONMENT ${FP8TRAIN_TEST_ENVIRONMENT})
endfunction()

# fp8train_add_rank_tests(NAME RANKS N... SOURCES FILE...) builds NAME_tests, if there is MPI. For each N, one CTest
# test runs all its cases on N ranks: a launch costs more than most cases. It stops at the first failure, after which the
# ranks would be out of step.
function(fp8train_add_rank_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "RANKS;SOURCES")
  if(NOT FP8TRAIN_MPIRUN)
    return()
  endif()
  if(NOT FP8TRAIN_TEST_LABEL)
    set(FP8TRAIN_TEST_LABEL ${name})
  endif()
  fp8train_add_test_program(${name} ${arg_SOURCES})
  foreach(ranks ${arg_RANKS})
    add_test(NAME "${name}: on ${ranks} ranks" COMMAND ${FP8TRAIN_MPIRUN} ${ranks} $<TARGET_FILE:${name}_tests> --abort)
    set_tests_properties("${name}: on ${ranks} ranks"
      PROPERTIES LABELS ${FP8TRAIN_TEST_LABEL} ENVIRONMENT ${FP8TRAIN_TEST_ENVIRONMENT})
  endforeach()
endfunction()

if(MPI_CXX_FOUND AND MPI_CXX_LIBRARY_VERSION_STRING MATCHES "Open MPI" AND MPIEXEC_EXECUTABLE)
  set(FP8TRAIN_MPIRUN ${CMAKE_CURRENT_BINARY_DIR}/mpirun.sh)
  configure_file(support/mpirun.sh.in ${FP8TRAIN_MPIRUN} @ONLY)
  add_library(keep_loaded MODULE support/keep_loaded.cpp)
  set_target_properties(keep_loaded PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(fp8train_test_support keep_loaded)
endif()
set_source_files_properties(support/ranks.cpp PROPERTIES COMPILE_DEFINITIONS FP8TRAIN_MPIRUN="${FP8TRAIN_MPIRUN}")

foreach(layer core kernels backend comm ops nn zero optim io diagnostics text data engine standalone models hub generate report config
              trainer fuzz package)
  add_subdirectory(${layer})
endforeach()
if(FP8TRAIN_HAS_CUDA_HEADERS AND NOT BUILD_SHARED_LIBS)
  add_subdirectory(cuda)
endif()
