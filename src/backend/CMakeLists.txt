target_sources(fp8train PRIVATE host_link.cpp cpu/cpu_backend.cpp cpu/resources.cpp meta/meta_backend.cpp)
add_subdirectory(cuda)
