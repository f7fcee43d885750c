#include "models/fixture.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "io/json.hpp"

namespace fp8train::test {

namespace fs = std::filesystem;

fs::path fixture_path(const fs::path& name) { return source_path("tests/fixtures/gpt2") / name; }

HostTensors read_tensors(const fs::path& file) {
  HostTensors tensors;
  for (const auto& [name, stored] : open_safetensors(file)) {
    tensors[name] = {stored.shape, std::vector<float>(stored.numel)};
    stored.read(0, tensors[name].values);
  }
  return tensors;
}

double largest_gap(const std::vector<float>& a, const std::vector<float>& b) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (a.size() != b.size()) return kInfinity;
  double largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double gap = std::abs(double{a[i]} - b[i]);
    largest = std::max(largest, std::isnan(gap) ? kInfinity : gap);
  }
  return largest;
}

ModelCopy::ModelCopy(const std::string& name) { fs::copy(fixture_path(name), path()); }

void ModelCopy::change_config(const std::string& changes) const {
  Json config = read_json(path() / kConfigFile);
  config.update(Json::parse(changes));
  write_file(path() / kConfigFile, config.dump());
}

HostTensors ModelCopy::weights() const { return read_tensors(path() / kWeightsFile); }

void ModelCopy::set_weights(const HostTensors& tensors) const {
  std::vector<TensorDescription> descriptions;
  for (const auto& [name, tensor] : tensors) descriptions.push_back({name, tensor.shape});
  SafetensorsWriter writer(path() / kWeightsFile, descriptions);
  for (const auto& [name, tensor] : tensors) writer.write(tensor.values);
  writer.commit();
}

Loaded::Loaded(const fs::path& folder, const ModelOptions& model_options, const EngineOptions& engine_options)
    : files(folder.string()), model(load_model(files, model_options)), engine(runtime, *model, engine_options) {}

std::vector<float> Loaded::logits(const Tokens& prompt) {
  const Engine::Evaluation evaluation(engine);
  return model->next_logits(runtime.device(), prompt);
}

std::vector<float> Loaded::extend(detail::KvCache& cache, std::span<const std::int32_t> tokens) const {
  return model->next_logits(runtime.device(), std::vector<Continuation>{{tokens, &cache}});
}

}  // namespace fp8train::test
