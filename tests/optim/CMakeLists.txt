fp8train_add_tests(optim adam_test.cpp loss_scaler_test.cpp schedule_test.cpp)
