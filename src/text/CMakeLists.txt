target_sources(fp8train PRIVATE
  added_tokens.cpp alphabet.cpp bpe.cpp bpe_files.cpp byte_alphabet.cpp
  chat_examples.cpp chat_files.cpp chat_format.cpp chat_omissions.cpp chat_renderer.cpp chat_template.cpp chat_turns.cpp
  normalizer.cpp offsets.cpp pipeline.cpp pre_tokenizer.cpp regex.cpp special_tokens.cpp tokenizer.cpp
  tokenizer_folder.cpp tokenizer_json.cpp unicode.cpp vocabulary.cpp)
target_link_libraries(fp8train PRIVATE nlohmann_json::nlohmann_json PkgConfig::FP8TRAIN_PCRE2 PkgConfig::FP8TRAIN_UTF8PROC)
add_subdirectory(jinja)
