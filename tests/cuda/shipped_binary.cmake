# Tests of what nvcc and the linker made of the shipped binary, each with a negative control, and of the GPU check.

# fp8train_add_script_test(NAME COMMAND SCRIPT ARGUMENT... [FAILS_WITH PATTERN])
function(fp8train_add_script_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" FAILS_WITH COMMAND)
  set(command ${CMAKE_CURRENT_SOURCE_DIR}/${test_COMMAND})
  if(test_FAILS_WITH) # A pattern makes CTest ignore the exit status, so the status goes into the output.
    set(command sh -c [["$0" "$@" || echo "and so it fails"]] ${command})
  endif()
  add_test(NAME "cuda_binary: ${name}" COMMAND ${command} COMMAND_EXPAND_LISTS)
  set_tests_properties("cuda_binary: ${name}" PROPERTIES LABELS cuda)
  if(test_FAILS_WITH)
    set_tests_properties("cuda_binary: ${name}" PROPERTIES PASS_REGULAR_EXPRESSION "${test_FAILS_WITH}.*and so it fails")
  endif()
endfunction()

fp8train_add_script_test("the program holds nothing of the emulator"
  COMMAND no_emulator.sh $<TARGET_FILE:fp8train_cli>)
fp8train_add_script_test("a program that holds the emulator is noticed"
  COMMAND no_emulator.sh $<TARGET_FILE:cuda_emulator_tests> FAILS_WITH "holds the emulator")
fp8train_add_script_test("the GPU check fails on a fallback or a gap from the CPU, and keeps an unfinished job's rate"
  COMMAND gpu_check_test.sh)

if(FP8TRAIN_HAS_CUDA AND CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)90a?(-real)?(;|$)")
  fp8train_add_script_test("no kernel spills registers on sm_90"
    COMMAND no_spills.sh $<TARGET_OBJECTS:fp8train_cuda_kernels>)

  add_library(spilling_kernel OBJECT spilling_kernel.cu)
  fp8train_record_ptxas(spilling_kernel)
  set_target_properties(spilling_kernel PROPERTIES CUDA_ARCHITECTURES 90-real)
  target_compile_options(spilling_kernel PRIVATE --maxrregcount=32)
  fp8train_add_script_test("a kernel that spills is noticed"
    COMMAND no_spills.sh $<TARGET_OBJECTS:spilling_kernel> FAILS_WITH "1 kernels for sm_90, 1 with spills")
endif()
