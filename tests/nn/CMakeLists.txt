fp8train_add_tests(nn activation_offloading_test.cpp encoder_test.cpp layers_test.cpp model_plan_test.cpp convolution_test.cpp)
