#pragma once

#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "models/stored_weight.hpp"
#include "nn/lora.hpp"

namespace fp8train {

/// Linear layers that share an input, as one matmul. Hugging Face's files have a module for each.
class MergedLinear : public LoraLinear, public StoredApart {
 public:
  MergedLinear(std::int64_t in_features, std::vector<RowSegment> segments, const LinearOptions& options)
      : LoraLinear(in_features, rows_of(segments), options), segments_(std::move(segments)) {}

  StoredWeight stored(const std::string& module, const std::string& member,
                      const FileLayout& /*layout*/) const override {
    return {.names = {module + "." + member}, .segments = segments_};
  }

 private:
  static std::int64_t rows_of(const std::vector<RowSegment>& segments) {
    const auto add = [](std::int64_t rows, const RowSegment& segment) { return rows + segment.rows; };
    return std::accumulate(segments.begin(), segments.end(), std::int64_t{0}, add);
  }

  std::vector<RowSegment> segments_;
};

}  // namespace fp8train
