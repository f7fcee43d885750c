# Installs BUILD_DIR, moves the install, and uses it as README.md's example would: with CMake, and with pkg-config.
set(scratch ${BUILD_DIR}/tests/install)
set(prefix ${scratch}/moved)
file(REMOVE_RECURSE ${scratch})

# Sets `output`, and fails the test if the command does.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE output
    OUTPUT_STRIP_TRAILING_WHITESPACE ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(require_learning program)
  run(${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=${prefix}/${LIBDIR}:$ENV{LD_LIBRARY_PATH} ${program})
  if(NOT output MATCHES "^loss 0\\.00[0-9]*$")
    message(FATAL_ERROR "${program} has not learned")
  endif()
endfunction()

file(READ ${SOURCE_DIR}/README.md readme)
if(NOT readme MATCHES "```cpp\n([^`]*)```")
  message(FATAL_ERROR "README.md has no C++ example")
endif()
file(WRITE ${scratch}/example.cpp "${CMAKE_MATCH_1}")
file(WRITE ${scratch}/CMakeLists.txt [[
cmake_minimum_required(VERSION 3.22)
project(example LANGUAGES CXX)
find_package(fp8train 0.1 REQUIRED)
add_executable(example example.cpp)
target_link_libraries(example PRIVATE fp8train::fp8train)
]])

run(${CMAKE_COMMAND} --install ${BUILD_DIR} --prefix ${scratch}/first)
file(RENAME ${scratch}/first ${prefix})
run(${prefix}/bin/fp8train preview --config ${prefix}/share/fp8train/configs/tiny.yaml --rows 1)
if(HAS_ARROW)
  run(${prefix}/bin/fp8train preview --config ${prefix}/share/fp8train/configs/tiny.yaml
    --train_file ${SOURCE_DIR}/tests/fixtures/arrow/text.parquet)
endif()

run(${CMAKE_COMMAND} -S . -B build -G ${GENERATOR} -DCMAKE_CXX_COMPILER=${COMPILER} -Dfp8train_ROOT=${prefix})
run(${CMAKE_COMMAND} --build build)
require_learning(build/example)

run(${CMAKE_COMMAND} -E env PKG_CONFIG_PATH=${prefix}/${LIBDIR}/pkgconfig ${PKG_CONFIG} --cflags --libs fp8train)
separate_arguments(flags UNIX_COMMAND "${output}")
run(${COMPILER} -std=c++20 example.cpp ${flags} -o example)
require_learning(./example)

file(REMOVE_RECURSE ${scratch})
