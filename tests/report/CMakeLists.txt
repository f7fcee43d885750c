fp8train_add_tests(report report_test.cpp fp8_watch_test.cpp)
