fp8train_add_tests(config config_test.cpp deepspeed_test.cpp)
