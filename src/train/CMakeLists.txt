add_subdirectory(config)

target_sources(fp8train PRIVATE
  announcement.cpp checkpoints.cpp dry_run.cpp evaluation.cpp inference.cpp inputs.cpp language_task.cpp loop.cpp
  metrics_log.cpp mnist_task.cpp model_saver.cpp open_runtime.cpp output_dir.cpp plan.cpp progress.cpp remedies.cpp
  reports.cpp resume.cpp run_description.cpp run_log.cpp sample_answers.cpp save_result.cpp task.cpp trainer.cpp
  untrained_token.cpp)
target_link_libraries(fp8train PRIVATE nlohmann_json::nlohmann_json)
