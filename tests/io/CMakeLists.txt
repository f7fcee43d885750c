fp8train_add_tests(io encoding_test.cpp files_test.cpp gguf_test.cpp json_test.cpp pickled_weights_test.cpp
  safetensors_test.cpp)
target_link_libraries(io_tests PRIVATE nlohmann_json::nlohmann_json)
