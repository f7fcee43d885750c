target_sources(fp8train PRIVATE cpu/cpu_backend.cpp cpu/resources.cpp meta/meta_backend.cpp)
add_subdirectory(cuda)
