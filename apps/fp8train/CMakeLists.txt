# The parts that tests link, apart from main().
add_library(fp8train_cli_parts STATIC console.cpp signals.cpp)
fp8train_internal_target(fp8train_cli_parts)
target_link_libraries(fp8train_cli_parts PUBLIC fp8train PRIVATE spdlog::spdlog)

add_executable(fp8train_cli commands.cpp diagnostics.cpp export.cpp generate.cpp main.cpp plan_output.cpp
  preview.cpp train.cpp)
fp8train_internal_target(fp8train_cli)
target_link_libraries(fp8train_cli PRIVATE fp8train_cli_parts CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_options(fp8train_cli PRIVATE -O0) # It only reads arguments, and CLI11 is slow to optimise.
set_target_properties(fp8train_cli PROPERTIES OUTPUT_NAME fp8train)
if(FP8TRAIN_PORTABLE)
  target_link_libraries(fp8train_cli PRIVATE fp8train_arc4random)
endif()
