// What the tests of export and LoRA share.
#pragma once

#include "engine/checkpoint/checkpoint.hpp"
#include "hub/export.hpp"
#include "io/files.hpp"
#include "models/fixture.hpp"

namespace fp8train::test {

/// "gpt2", or a model that tests/reference/make_family_fixtures.py writes.
inline std::filesystem::path model_path(const std::string& name) {
  return source_path("tests/fixtures") / (name == "gpt2" ? "gpt2/tied" : "families/" + name);
}

inline const Tokens kTwoExamples = {5, 17, 3, 40, 9, 9, 21, 7, 30, 2, 11, 17};

/// One step on both examples, in one micro-batch or in two.
inline StepReport step_on_examples(Loaded& loaded, int micro_batches = 1) {
  const std::vector<std::int32_t> lengths(2 / micro_batches, 6);
  for (std::int64_t index = 0; index < micro_batches; ++index) {
    const auto tokens = std::span(kTwoExamples).subspan(6 * index, 6 * lengths.size());
    loaded.engine.backward(loaded.model->loss(
        loaded.runtime.device(), {.tokens = tokens, .labels = tokens, .lengths = lengths, .first_example = index}));
  }
  return loaded.engine.step();
}

inline void save(const Loaded& loaded, const ExportOptions& options) {
  export_model(loaded.runtime, *loaded.model, loaded.engine, {*loaded.model, loaded.files}, options);
}

/// A random Llama of one block, in FP32.
inline void write_llama(const TempDir& folder, int width, int mlp_width) {
  folder.write("config.json", R"({"model_type": "llama", "vocab_size": 50, "num_hidden_layers": 1,
                                  "num_attention_heads": 2, "tie_word_embeddings": true, "hidden_size": )" +
                                  std::to_string(width) + R"(, "intermediate_size": )" + std::to_string(mlp_width) +
                                  "}");
  save(Loaded(folder.path(), {.from_scratch = true}), {.folder = folder.path()});
}

inline void convert(const std::filesystem::path& from, const ExportOptions& options) {
  convert_model(ModelFiles(from.string()), options);
}

inline CheckpointContents open_checkpoint(const std::filesystem::path& folder) {
  const auto weights = std::make_shared<MasterWeights>(folder);
  CheckpointContents checkpoint{.name = "checkpoint", .attachments = read_attachments(folder)};
  for (const auto& entry : weights->shapes()) {
    const auto read = [weights, name = entry.first](std::int64_t first, std::span<float> values) {
      weights->read(name, first, values);
    };
    checkpoint.weights[entry.first] = {entry.second, read};
  }
  return checkpoint;
}

/// Every file below a folder, hidden ones too, with its contents.
inline std::map<std::string, std::string> files_in(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder))
    files[entry.path().lexically_relative(folder)] = entry.is_directory() ? "" : read_file(entry.path());
  return files;
}

}  // namespace fp8train::test
