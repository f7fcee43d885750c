target_sources(fp8train PRIVATE
  byte_reader.cpp byte_stream.cpp download.cpp encoding.cpp file_lock.cpp files.cpp http.cpp hub.cpp hub_cache.cpp
  hub_repository.cpp idx.cpp json.cpp known_file.cpp mapped_file.cpp ordered_json.cpp pickle.cpp pickled_weights.cpp
  safetensors_reader.cpp safetensors_writer.cpp weight_file.cpp weights.cpp zip.cpp)
target_link_libraries(fp8train PRIVATE
  nlohmann_json::nlohmann_json PkgConfig::FP8TRAIN_UTF8PROC PkgConfig::FP8TRAIN_XXHASH PkgConfig::FP8TRAIN_ZLIB)

if(CURL_FOUND)
  target_sources(fp8train PRIVATE hash.cpp http_curl.cpp)
  target_link_libraries(fp8train PRIVATE CURL::libcurl OpenSSL::Crypto)
else()
  target_sources(fp8train PRIVATE http_absent.cpp)
endif()
target_sources(fp8train PRIVATE folder_lock.cpp staged_folder.cpp)
