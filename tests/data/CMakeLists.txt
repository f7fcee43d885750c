fp8train_add_tests(data dataset_test.cpp files_test.cpp meaning_test.cpp mix_test.cpp mnist_test.cpp rows_test.cpp
  preference_test.cpp question_test.cpp sampler_test.cpp support.cpp)
find_package(Threads REQUIRED)
target_link_libraries(data_tests PRIVATE fp8train_small_tokenizer PkgConfig::FP8TRAIN_ZLIB Threads::Threads)

if(FP8TRAIN_HAS_ARROW)
  target_sources(data_tests PRIVATE arrow_test.cpp)
  add_custom_command(TARGET data_tests POST_BUILD # The library looks for it beside the program.
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:fp8train_arrow> $<TARGET_FILE_DIR:data_tests>/fp8train-arrow)
endif()
