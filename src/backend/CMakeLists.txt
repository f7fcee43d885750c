target_sources(fp8train PRIVATE backend.cpp meta/meta_backend.cpp)
target_sources(fp8train PRIVATE cpu/cgroup.cpp cpu/cores.cpp cpu/cpu_backend.cpp)
add_subdirectory(cuda)
