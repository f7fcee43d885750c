if(NOT FP8TRAIN_HAS_NCCL OR NOT FP8TRAIN_MPIRUN)
  return()
endif()

# The communicator looks NCCL's functions up by name, so a program must hold and export the mocks.
add_library(fp8train_nccl_mock OBJECT nccl/group.cpp nccl/mock.cpp)
fp8train_internal_target(fp8train_nccl_mock)
target_include_directories(fp8train_nccl_mock SYSTEM PRIVATE ${FP8TRAIN_NCCL_HEADERS})
target_link_libraries(fp8train_nccl_mock PRIVATE fp8train_emulated MPI::MPI_CXX)
target_link_options(fp8train_nccl_mock INTERFACE LINKER:--export-dynamic-symbol=nccl*)

set(FP8TRAIN_TEST_LABEL cuda)
fp8train_add_rank_tests(cuda_nccl RANKS 3 SOURCES nccl/nccl_test.cpp nccl/training_test.cpp)
target_link_libraries(cuda_nccl_tests PRIVATE fp8train_comm_contract MPI::MPI_CXX)
fp8train_add_job(cuda_hanging_job nccl/hanging_job.cpp)
foreach(program cuda_nccl_tests cuda_hanging_job)
  fp8train_use_emulator(${program})
  target_link_libraries(${program} PRIVATE fp8train_nccl_mock)
endforeach()

fp8train_expect("a host that is blocked behind NCCL names the rank that hangs"
  2 1 "^error: rank 1 \\(.+\\) did not come within 1 s, while gathering tensors" cuda_hanging_job host)
fp8train_expect("a rank whose GPU hangs is named"
  2 1 "^error: rank 1 \\(.+\\) did not come within 1 s, while gathering tensors" cuda_hanging_job gpu)
unset(FP8TRAIN_TEST_LABEL)
