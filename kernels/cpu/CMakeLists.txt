# Compiled once for each instruction set; see target.hpp.
set(sources
  attention/backward.cpp
  attention/blocks.cpp
  attention/cached.cpp
  attention/forward.cpp
  cast.cpp
  causal_convolution.cpp
  convolution/patches.cpp
  convolution/winograd.cpp
  cross_entropy.cpp
  delta_rule.cpp
  dispatch.cpp
  elements.cpp
  elementwise.cpp
  matmul/few_rows.cpp
  matmul/matmul.cpp
  matmul/pack.cpp
  matmul/sparse.cpp
  norm.cpp
  optimizer.cpp
  pooling.cpp
  primitives.cpp
  rotary.cpp
  rows.cpp
  state.cpp
  top_k.cpp
)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_target_properties(fp8train PROPERTIES FP8TRAIN_CPU_KERNEL_SOURCES "${sources}")

# fp8train_add_cpu_kernels(NAME MICROKERNEL DEFINITIONS...) makes one build of the kernels, as an object library.
# MICROKERNEL is the innermost matmul: eigen, neon or x86.
function(fp8train_add_cpu_kernels name microkernel)
  get_target_property(sources fp8train FP8TRAIN_CPU_KERNEL_SOURCES)
  set(eigen_sources microkernel_eigen.cpp)
  set(neon_sources microkernel_simd.cpp)
  set(x86_sources microkernel_simd.cpp fixed_point.cpp)
  list(TRANSFORM ${microkernel}_sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/matmul/)
  add_library(${name} OBJECT ${sources} ${${microkernel}_sources})
  fp8train_internal_target(${name})
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF) # What GCC inlines depends on the rest of the file.
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(${name} PRIVATE ${ARGN})
  target_compile_options(${name} PRIVATE -fopenmp-simd -ftree-vectorize) # GCC needs the latter at -O2.
  target_compile_options(${name} PRIVATE ${FP8TRAIN_HOT_OPTIONS})
endfunction()

target_sources(fp8train PRIVATE context.cpp isa.cpp)
target_link_libraries(fp8train PRIVATE OpenMP::OpenMP_CXX)

fp8train_add_cpu_kernels(fp8train_portable eigen)
target_link_libraries(fp8train_portable PRIVATE Eigen3::Eigen)
target_sources(fp8train PRIVATE $<TARGET_OBJECTS:fp8train_portable>)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  foreach(isa avx2 avx512 avx512_bf16)
    string(TOUPPER FP8TRAIN_CPU_${isa} definition)
    fp8train_add_cpu_kernels(fp8train_${isa} x86 ${definition})
    target_sources(fp8train PRIVATE $<TARGET_OBJECTS:fp8train_${isa}>)
  endforeach()
  set_source_files_properties(isa.cpp TARGET_DIRECTORY fp8train PROPERTIES COMPILE_DEFINITIONS FP8TRAIN_CPU_X86)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|ARM64|arm64)$")
  fp8train_add_cpu_kernels(fp8train_neon neon FP8TRAIN_CPU_NEON)
  target_sources(fp8train PRIVATE $<TARGET_OBJECTS:fp8train_neon>)
  set_source_files_properties(isa.cpp TARGET_DIRECTORY fp8train PROPERTIES COMPILE_DEFINITIONS FP8TRAIN_CPU_ARM)
  # Before it allocates registers, GCC would move the loads far ahead, and then spill sums.
  set_source_files_properties(matmul/microkernel_simd.cpp
    PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
