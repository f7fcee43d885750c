# nvcc compiles these for the shipped binary, and the host compiler for the emulator in tests/cuda.
set(sources
  attention/attention.cu
  attention/cached.cu
  attention/flash_backward.cu
  attention/flash_forward.cu
  attention/plain.cu
  attention/tasks.cu
  causal_convolution.cu
  convert.cu
  convolution_pooling.cu
  cross_entropy.cu
  delta_rule.cu
  elementwise.cu
  matmul_layout.cu
  matmul_plain.cu
  norm.cu
  optimizer.cu
  primitives.cu
  ptx_probes.cu
  quantize.cu
  rotary.cu
  rows.cu
  scatter.cu
  state.cu
  swiglu.cu
  top_k.cu
)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_target_properties(fp8train PROPERTIES FP8TRAIN_CUDA_KERNEL_SOURCES "${sources}")

# Whatever defines backend/cuda/cuda_backend.hpp in the shipped binary: the backend, or else its absence.
add_library(fp8train_cuda STATIC)
fp8train_internal_target(fp8train_cuda)
target_include_directories(fp8train_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include)
if(BUILD_SHARED_LIBS)
  target_link_libraries(fp8train PRIVATE fp8train_cuda)
else()
  # A program may name another library in its property FP8TRAIN_CUDA_LIBRARY. Archives need neither, and so do not wait
  # for nvcc.
  set(other $<TARGET_PROPERTY:FP8TRAIN_CUDA_LIBRARY>)
  set(is_archive $<STREQUAL:$<TARGET_PROPERTY:TYPE>,STATIC_LIBRARY>)
  target_link_libraries(fp8train INTERFACE $<$<NOT:${is_archive}>:$<IF:$<BOOL:${other}>,${other},fp8train_cuda>>)
  target_link_libraries(fp8train_cuda INTERFACE fp8train)
endif()

if(FP8TRAIN_HAS_CUDA_HEADERS)
  # The backend's plain C++, which the shipped binary and the emulated tests share.
  add_library(fp8train_cuda_host OBJECT status.cpp)
  fp8train_internal_target(fp8train_cuda_host)
  target_include_directories(fp8train_cuda_host PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(fp8train_cuda_host SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

if(FP8TRAIN_HAS_CUDA)
  add_library(fp8train_cuda_kernels OBJECT ${sources})
  fp8train_internal_target(fp8train_cuda_kernels)
  fp8train_record_ptxas(fp8train_cuda_kernels)
  target_include_directories(fp8train_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(fp8train_cuda_kernels PRIVATE
    --fmad=false # As on the CPU, only an explicit fma fuses.
    --expt-relaxed-constexpr
    -Xfatbin=-compress-all
    -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-ffp-contract=off
    $<$<BOOL:${FP8TRAIN_WERROR}>:-Werror=all-warnings>)

  target_sources(fp8train_cuda PRIVATE $<TARGET_OBJECTS:fp8train_cuda_kernels> $<TARGET_OBJECTS:fp8train_cuda_host>)
  target_link_libraries(fp8train_cuda PRIVATE CUDA::cudart_static)
endif()
