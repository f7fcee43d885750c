# kernels/cuda makes the targets. The emulated tests use fp8train_cuda_host too, but not fp8train_cuda.
if(FP8TRAIN_HAS_CUDA)
  string(REPLACE ";" "," architectures "${CMAKE_CUDA_ARCHITECTURES}")
  target_sources(fp8train_cuda PRIVATE architectures.cpp)
  target_compile_definitions(fp8train_cuda PRIVATE FP8TRAIN_CUDA_ARCHITECTURES="${architectures}")
else()
  target_sources(fp8train_cuda PRIVATE cuda_absent.cpp)
endif()

if(FP8TRAIN_HAS_CUDA_HEADERS)
  target_sources(fp8train_cuda_host PRIVATE
    cublaslt.cpp cuda_backend.cpp gpu_memory.cpp graph_cache.cpp libraries.cpp matmul_dispatch.cpp
    pinned_host.cpp probe.cpp stream.cpp)
  target_compile_definitions(fp8train_cuda_host PRIVATE FP8TRAIN_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  target_link_libraries(fp8train_cuda PRIVATE ${CMAKE_DL_LIBS})
endif()
