fp8train_add_tests(core pool_test.cpp printable_test.cpp tensor_test.cpp)
