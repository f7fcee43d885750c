#pragma once

#include <cstdint>
#include <vector>

#include "io/safetensors.hpp"
#include "support/files.hpp"

namespace fp8train {

/// The elements from `first` on.
inline std::vector<float> values_of(const StoredTensor& tensor, std::int64_t first = 0) {
  std::vector<float> values(tensor.numel - first);
  tensor.read(first, values);
  return values;
}

inline void write_scalar(const std::filesystem::path& file, const std::string& name, float value,
                         DType dtype = DType::F32) {
  SafetensorsWriter writer(file, {{.name = name, .dtype = dtype}});
  writer.write({&value, 1});
  writer.commit();
}

/// Made by tests/reference/make_pickle_fixtures.py.
inline std::string pickle_fixture(const std::string& form) {
  return read_file(test::source_path("tests/fixtures/pickle") / (form + ".bin"));
}

}  // namespace fp8train
