fp8train_add_tests(hub data_layout_test.cpp export_folder_test.cpp export_test.cpp gguf_test.cpp hub_test.cpp
  layouts_test.cpp load_test.cpp lora_test.cpp vocabulary_test.cpp weight_files_test.cpp weight_rounding_test.cpp)
target_link_libraries(hub_tests PRIVATE fp8train_model_fixture)

if(CURL_FOUND)
  find_package(Threads REQUIRED)
  target_sources(hub_tests PRIVATE data_repository_test.cpp download_test.cpp known_file_test.cpp loopback_server.cpp)
  target_link_libraries(hub_tests PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
endif()

fp8train_add_rank_tests(hub_ranks RANKS 3 SOURCES export_ranks_test.cpp)
