# The traffic of a training step on a GPU. See docs/performance.md.
add_library(fp8train_traffic STATIC traffic/costs.cpp traffic/overlap.cpp traffic/report.cpp traffic/trace.cpp)
fp8train_internal_target(fp8train_traffic)
fp8train_use_emulator(fp8train_traffic)

add_executable(gpu_traffic traffic/main.cpp)
fp8train_internal_target(gpu_traffic)
fp8train_use_emulator(gpu_traffic)
target_link_libraries(gpu_traffic PRIVATE fp8train_traffic)
set_target_properties(gpu_traffic PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

fp8train_add_cuda_tests(traffic traffic/fusion_test.cpp traffic/overlap_test.cpp traffic/traffic_test.cpp)
target_link_libraries(cuda_traffic_tests PRIVATE fp8train_traffic)
