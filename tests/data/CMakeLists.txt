fp8train_add_tests(data dataset_test.cpp files_test.cpp meaning_test.cpp mnist_test.cpp preference_test.cpp rows_test.cpp
  sampler_test.cpp support.cpp)
find_package(Threads REQUIRED)
target_link_libraries(data_tests PRIVATE fp8train_small_tokenizer PkgConfig::FP8TRAIN_ZLIB Threads::Threads)
