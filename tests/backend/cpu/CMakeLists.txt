fp8train_add_tests(cpu cpu_backend_test.cpp matmul_test.cpp)
target_compile_options(cpu_tests PRIVATE -fopenmp-simd)

find_path(SIMDE_INCLUDE_DIR simde/x86/avx512/dpbf16.h)
if(SIMDE_INCLUDE_DIR AND TARGET fp8train_avx512_bf16)
  fp8train_add_cpu_kernels(fp8train_emulated_avx512 x86
    FP8TRAIN_CPU_AVX512_BF16 FP8TRAIN_CPU_EMULATION="tests/backend/cpu/avx512_emulation.hpp")
  target_include_directories(fp8train_emulated_avx512 SYSTEM PRIVATE ${SIMDE_INCLUDE_DIR})
  target_compile_options(fp8train_emulated_avx512 PRIVATE -O1 -Wno-psabi)
  target_sources(cpu_tests PRIVATE avx512_emulation_test.cpp)
  target_compile_definitions(cpu_tests PRIVATE FP8TRAIN_HAS_EMULATION)
  target_link_libraries(cpu_tests PRIVATE fp8train_emulated_avx512)
elseif(TARGET fp8train_avx512_bf16)
  message(STATUS "Without SIMDe 0.7.4 or later (libsimde-dev), only a CPU with AVX-512 BF16 tests those kernels")
endif()

# A sanitized library is never shipped, and takes minutes to disassemble.
if(TARGET fp8train_avx2 AND CMAKE_OBJDUMP AND NOT FP8TRAIN_SANITIZE)
  set(name "cpu: no code that an older CPU may run holds an AVX instruction")
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/baseline_test.sh ${CMAKE_OBJDUMP} $<TARGET_FILE:fp8train>)
  set_tests_properties(${name} PROPERTIES LABELS cpu)
endif()
