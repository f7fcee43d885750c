fp8train_add_tests(engine engine_test.cpp fp8_test.cpp overflow_test.cpp repeatability_test.cpp update_test.cpp)

add_subdirectory(checkpoint)
