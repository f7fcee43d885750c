target_sources(fp8train PRIVATE
  device.cpp dtype.cpp error.cpp host_memory.cpp memory_use.cpp pool.cpp printable.cpp readback.cpp tensor.cpp)
target_link_libraries(fp8train PRIVATE PkgConfig::FP8TRAIN_UTF8PROC)
