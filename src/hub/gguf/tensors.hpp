// A model's weights under llama.cpp's names.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "models/causal_lm.hpp"

namespace fp8train::gguf {

/// Consecutive elements of a parameter.
struct WeightRun {
  Parameter parameter;
  std::string name;  ///< Hugging Face's.
  std::int64_t first = 0;
  std::int64_t count = 0;
};

using Edit = std::function<void(std::vector<float>& values)>;

struct PlannedTensor {
  std::string name;
  Shape shape;
  std::vector<WeightRun> runs;   ///< Several for a stack of experts.
  std::vector<float> constants;  ///< In place of `runs`.
  Edit edit;                     ///< Gets all of a tensor that has one run.
  bool stays_fp32 = false;       ///< As vectors always do.
};

/// From Hugging Face's name to llama.cpp's, both without the layer, the expert, and ".weight" or ".bias".
struct Rename {
  std::string_view from;
  std::string_view to;
};

/// `own` takes precedence over the usual names. Towers and other kept tensors are left out.
std::vector<PlannedTensor> plan_tensors(const CausalLm& model, std::span<const Rename> own);

/// From element `first` on, each `outer` × `inner` grid of groups of `size` elements is transposed.
void transpose_groups(std::vector<float>& values, std::int64_t first, std::int64_t outer, std::int64_t inner,
                      std::int64_t size);

}  // namespace fp8train::gguf
