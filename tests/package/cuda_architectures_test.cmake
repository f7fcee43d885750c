cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/cuda_architectures.cmake)

set(cuda_12 "sm_75\nsm_80\nsm_86\nsm_89\nsm_90\n")
set(cuda_13 "${cuda_12}sm_100\nsm_110\nsm_103\nsm_120\n") # nvcc does not sort them.

function(expect expected chooser known)
  cmake_language(CALL ${chooser} chosen "${known}" ${ARGN})
  if(NOT chosen STREQUAL expected)
    message(SEND_ERROR "${chooser} gives '${chosen}' for cards '${ARGN}', not '${expected}'")
  endif()
endfunction()

expect("" fp8train_cuda_architectures "${cuda_13}")
expect("" fp8train_cuda_architectures "${cuda_13}" 7.5)
expect("90a-real" fp8train_cuda_architectures "${cuda_13}" 9.0 9.0)
expect("86-real;120-real" fp8train_cuda_architectures "${cuda_13}" 8.6 7.5 12.0)
expect("90-virtual" fp8train_cuda_architectures "${cuda_12}" 12.0)
expect("110-virtual" fp8train_cuda_architectures "${cuda_13}" 11.5)
expect("80-real;89-real;90a-real;90-virtual" fp8train_all_cuda_architectures "${cuda_12}")
expect("80-real;89-real;90a-real;100-real;120-real;120-virtual" fp8train_all_cuda_architectures "${cuda_13}")
