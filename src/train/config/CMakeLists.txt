target_sources(fp8train PRIVATE
  config.cpp deepspeed.cpp deepspeed_file.cpp deepspeed_other_keys.cpp faults.cpp fields.cpp keys.cpp
  other_trainers.cpp pasted_text.cpp source.cpp text.cpp unknown_key.cpp yaml.cpp)
target_link_libraries(fp8train PRIVATE yaml-cpp::yaml-cpp)
