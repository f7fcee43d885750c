fp8train_add_tests(backend table_test.cpp)

# Needs 11 GB of memory. The presets leave out its label; run it with `ctest --test-dir build -L slow`.
fp8train_add_tests(slow huge_tensor_test.cpp)

add_subdirectory(cpu)
