// The tiny GPT-2 models that tests/reference/make_gpt2_fixture.py writes, and ways to alter copies of them.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "fp8train/engine.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "support/files.hpp"

namespace fp8train::test {

using Tokens = std::vector<std::int32_t>;

inline const EngineOptions kFp32{.precision = Precision::FP32};

std::filesystem::path fixture_path(const std::filesystem::path& name);

/// The models in tests/fixtures/families that are built on Decoder, but for the plainest.
inline const std::vector<std::string> kLaterFamilies = {
    "smollm3", "phi3",       "granite",        "granite4",  "olmo2",   "olmo3",       "gemma3",        "gemma3_vision",
    "gemma4",  "gemma4_moe", "gemma4_unified", "qwen3_moe", "qwen3_5", "qwen3_5_moe", "qwen3_5_vision"};

struct HostTensor {
  Shape shape;
  std::vector<float> values;

  bool operator==(const HostTensor&) const = default;
};

using HostTensors = std::map<std::string, HostTensor>;

HostTensors read_tensors(const std::filesystem::path& file);

/// The largest difference between two elements at one index; infinite for unequal sizes or a NaN.
double largest_gap(const std::vector<float>& a, const std::vector<float>& b);

/// A scratch copy of the model "tied" or "untied".
class ModelCopy : public TempDir {
 public:
  explicit ModelCopy(const std::string& name = "tied");

  /// Overwrites the keys of config.json that a JSON object has.
  void change_config(const std::string& changes) const;
  HostTensors weights() const;
  void set_weights(const HostTensors& tensors) const;
};

/// A folder's model in an Engine.
struct Loaded {
  explicit Loaded(const std::filesystem::path& folder, const ModelOptions& model_options = {},
                  const EngineOptions& engine_options = kFp32);

  /// The logits after a prompt, in evaluation.
  std::vector<float> logits(const Tokens& prompt = {5, 17, 3, 40});

  /// The logits after more tokens for one cache.
  std::vector<float> extend(detail::KvCache& cache, std::span<const std::int32_t> tokens) const;

  Runtime runtime{{.threads = 1}};
  ModelFiles files;
  std::unique_ptr<CausalLm> model;
  Engine engine;
};

}  // namespace fp8train::test
