#include "trainer/support.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/process.hpp"

namespace fp8train::test {

Words split(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), std::istream_iterator<std::string>()};
}

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string token_rows(int count) {
  std::string rows;
  for (int row = 0; row < count; ++row) {
    rows += R"({"input_ids": [5)";
    for (int token = 0; token <= row; ++token) rows += fmt::format(", {}", 6 + token);
    rows += "]}\n";
  }
  return rows;
}

std::map<std::filesystem::path, std::string> contents(const std::filesystem::path& folder) {
  std::map<std::filesystem::path, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder))
    files[entry.path()] = entry.is_directory() ? "" : read_file(entry.path());
  return files;
}

Outcome succeeded(Outcome outcome) {
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome;
}

Job::Job() {
  write("model/config.json", R"({"model_type": "gpt2", "vocab_size": 1024, "n_positions": 32, "n_embd": 16,
                                 "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0})");
  write("model/tokenizer.json", read_file(source_path("configs/tiny-gpt2/tokenizer.json")));
  write("rows.jsonl", token_rows(10));  // 65 tokens.
  write("job.yaml",
        "model_name_or_path: model\n"
        "from_scratch: true\n"
        "train_file: rows.jsonl\n"
        "per_device_train_batch_size: 4\n"
        "learning_rate: 1e-2\n"
        "threads: 1\n"
        "output_dir: out\n");
}

RunConfig Job::config(Words overrides) const {
  if (std::find(overrides.begin(), overrides.end(), "--output_dir") == overrides.end())
    overrides.insert(overrides.end(), {"--output_dir", output()});
  return config::read_config(path() / "job.yaml", overrides);
}

Outcome Job::run(const Words& words, const Words& environment) const {
  return Process(*this, words, {.environment = environment}).wait();
}

Outcome Job::train(Words overrides) const {
  overrides.insert(overrides.begin(), {"--config", "job.yaml"});
  return run(overrides);
}

std::string Job::weights() const { return read_file(output() / "model.safetensors"); }

nlohmann::json Job::summary() const { return nlohmann::json::parse(read_file(output() / "summary.json")); }

Series Job::series(const std::string& field, const std::string& having) const {
  Series values;
  for (const nlohmann::json& line : json_lines(read_file(output() / "metrics.jsonl"))) {
    if (line.contains(having)) values.push_back(line.at(field));
  }
  return values;
}

std::vector<nlohmann::json> json_lines(const std::string& text) {
  std::vector<nlohmann::json> values;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) values.push_back(nlohmann::json::parse(line));
  return values;
}

}  // namespace fp8train::test
