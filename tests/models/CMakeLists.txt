fp8train_add_tests(models
  export_folder_test.cpp export_test.cpp families_test.cpp fixture.cpp generate_test.cpp gpt2_test.cpp load_test.cpp
  lora_test.cpp weight_rounding_test.cpp)
target_link_libraries(models_tests PRIVATE nlohmann_json::nlohmann_json)

fp8train_add_rank_tests(models_ranks RANKS 3 SOURCES export_ranks_test.cpp)
