fp8train_add_tests(comm launch_test.cpp subgroups_test.cpp)
if(NOT FP8TRAIN_MPIRUN)
  return()
endif()

add_library(fp8train_comm_contract OBJECT contract.cpp)
fp8train_internal_target(fp8train_comm_contract)
target_link_libraries(fp8train_comm_contract PRIVATE fp8train_test_support)
target_compile_options(fp8train_comm_contract PRIVATE -O0)

set(FP8TRAIN_TEST_LABEL comm)
fp8train_add_rank_tests(comm_ranks RANKS 3 SOURCES communicator_test.cpp hosted_test.cpp)
target_link_libraries(comm_ranks_tests PRIVATE fp8train_comm_contract MPI::MPI_CXX)

# A program for fp8train_expect().
function(fp8train_add_job name source)
  add_executable(${name} ${source})
  fp8train_internal_target(${name})
  target_link_libraries(${name} PRIVATE fp8train)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

# Tests how a job ends on some ranks: see expect.sh. Any further arguments are the job's.
function(fp8train_expect name ranks status pattern job)
  add_test(NAME "${FP8TRAIN_TEST_LABEL}: ${name}" COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/expect.sh
    ${status} ${pattern} ${FP8TRAIN_MPIRUN} ${ranks} $<TARGET_FILE:${job}> ${ARGN})
  set_tests_properties("${FP8TRAIN_TEST_LABEL}: ${name}" PROPERTIES LABELS ${FP8TRAIN_TEST_LABEL})
endfunction()

fp8train_add_job(failing_job failing_job.cpp)
set(rank_1 "rank 1 \\([^ ]+\\)")
fp8train_expect("an error that all ranks share is printed once" 3 2 "^error: a bad key$" failing_job program all-refuse)
fp8train_expect("a rank that fails before it has a runtime is named"
  3 2 "^error: ${rank_1}: a bad key$" failing_job program one-refuses)
fp8train_expect("a rank that throws ends ranks that wait or compute"
  3 1 "^error: ${rank_1}: a full disk$" failing_job program throws)
fp8train_expect("a rank that hangs is named" 3 1 "^error: ${rank_1} did not come within 1 s" failing_job program hangs)
fp8train_expect("a rank that hangs is named by those who wait for a relay"
  3 1 "^error: ${rank_1} did not come within 1 s, while gathering" failing_job program hangs-afar)
fp8train_expect("a rank that hangs after its last call is named"
  2 1 "^error: ${rank_1} did not come to the end" failing_job program lingers)
fp8train_expect("a frozen rank is named" 2 1 "^error: ${rank_1} did not come within 1 s" failing_job program freezes)
fp8train_expect("a rank that is killed ends the job" 2 137 "process rank 1 .* signal 9" failing_job program dies)
fp8train_expect("a stop's status reaches the launcher" 2 75 "Exit code: +75" failing_job program stops)
fp8train_expect("a user's uncaught exception ends the job" 2 134 "process rank 1 .* signal 6" failing_job library throws)
fp8train_expect("a user's early return ends the job" 2 fails "${rank_1} left the job" failing_job library returns)
fp8train_expect("a user's exit() ends the job" 2 fails "${rank_1} left the job" failing_job library exits)
fp8train_expect("a launcher that MPI disagrees with is refused"
  1 2 "^error: the launcher started 4 ranks .* but MPI joins 1" failing_job program miscounts)

fp8train_add_job(host_job host_job.cpp)
target_link_libraries(host_job PRIVATE MPI::MPI_CXX)
fp8train_expect("a host program may end MPI before its runtimes" 2 0 "^22, then: .*MPI has ended" host_job)
