target_sources(fp8train PRIVATE
  batch.cpp chat_rows.cpp dataset.cpp foreign_rows.cpp json_records.cpp load_dataset.cpp message.cpp mnist.cpp
  packing.cpp records.cpp remarks.cpp row.cpp row_encoder.cpp sampler.cpp split.cpp table_records.cpp text_records.cpp
  text_rows.cpp text_stream.cpp token_cache.cpp token_file.cpp token_rows.cpp tokenize.cpp)
set_source_files_properties(load_dataset.cpp TARGET_DIRECTORY fp8train
  PROPERTIES COMPILE_DEFINITIONS FP8TRAIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(fp8train PRIVATE nlohmann_json::nlohmann_json PkgConfig::FP8TRAIN_XXHASH)
