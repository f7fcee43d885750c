fp8train_add_tests(diagnostics bench_test.cpp check_test.cpp first_run_test.cpp suites_test.cpp)
