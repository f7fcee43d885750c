fp8train_add_tests(trainer api_test.cpp best_model_test.cpp chat_test.cpp data_files_test.cpp dpo_test.cpp
  dry_run_test.cpp export_test.cpp folder_lock_test.cpp format_test.cpp inputs_test.cpp language_model_test.cpp
  lost_work_test.cpp memory_test.cpp mnist_test.cpp new_tokens_test.cpp output_dir_test.cpp process.cpp program_test.cpp
  ranks_test.cpp replies_test.cpp resume_rules_test.cpp resume_test.cpp run_log_test.cpp support.cpp task_test.cpp
  trainer_test.cpp version_1_test.cpp)
target_link_libraries(trainer_tests PRIVATE checkpoint_test_support fp8train_cli_parts nlohmann_json::nlohmann_json)
target_compile_definitions(trainer_tests PRIVATE FP8TRAIN_PROGRAM="$<TARGET_FILE:fp8train_cli>")
add_dependencies(trainer_tests fp8train_cli)

target_compile_definitions(trainer_tests PRIVATE
  FP8TRAIN_DISTILL="$<TARGET_FILE:distill>" FP8TRAIN_MNIST="$<TARGET_FILE:mnist>" FP8TRAIN_SFT="$<TARGET_FILE:sft>")
add_dependencies(trainer_tests distill mnist sft)

if(CURL_FOUND)
  find_package(Threads REQUIRED)
  target_sources(trainer_tests PRIVATE hub_data_test.cpp hub_token_test.cpp ../hub/loopback_server.cpp)
  target_link_libraries(trainer_tests PRIVATE Threads::Threads)
endif()
