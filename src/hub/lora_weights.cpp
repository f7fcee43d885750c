// A trained adapter's matrices: checked against a model, and then put beside its weights or added into them.
#include <algorithm>
#include <cmath>
#include <utility>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "hub/linear_layers.hpp"
#include "hub/lora.hpp"
#include "io/json.hpp"
#include "models/family.hpp"
#include "nn/lora.hpp"
#include "nn/module_impl.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

/// Variants whose result is not W + scale·B·A. Those that bring further tensors are refused for these.
void refuse_variants(const JsonFields& config) {
  if (const auto type = config.get<std::string>("peft_type"); type != "LORA")
    config.reject("peft_type", fmt::format("is {}, but only LORA is supported", describe(Json(type))));
  for (const char* key : {"use_dora", "use_qalora", "rank_pattern", "alpha_pattern", "layer_replication",
                          "alora_invocation_tokens", "arrow_config"}) {
    if (const Json* value = config.find(key); value != nullptr && !value->empty() && *value != false)
      config.reject(key, "is not supported; merge this adapter with PEFT");
  }
  // The other ways of starting an adapter change the base model.
  const Json* start = config.find("init_lora_weights");
  if (start != nullptr && !start->is_boolean() && *start != "gaussian" && *start != "eva" && *start != "orthogonal")
    config.reject("init_lora_weights",
                  fmt::format("is {}, which is not supported; merge this adapter with PEFT", describe(*start)));
}

/// B·A, for one part of a weight.
struct Update {
  StoredPart part;
  TensorSource a;
  TensorSource b;

  void add_to(const InitialValues& piece, float scale) const {
    const auto [first, values] = part.share_of(piece.first, piece.values);
    if (values.empty()) return;
    const std::int64_t rank = a.shape[0];
    const std::int64_t columns = a.shape[1];
    const std::int64_t first_row = first / columns;
    std::vector<float> of_a(rank * columns);
    std::vector<float> of_b(((first + std::ssize(values) - 1) / columns + 1 - first_row) * rank);
    a.read(0, of_a);
    b.read(first_row * rank, of_b);

    std::vector<float> sums;
    for_each_row(first, values, columns, [&](std::int64_t row, std::int64_t column, std::span<float> run) {
      sums.assign(run.size(), 0);
      for (std::int64_t k = 0; k < rank; ++k) {
        const float factor = of_b[(row - first_row) * rank + k];
        const float* row_of_a = &of_a[k * columns + column];
#pragma omp simd
        for (std::size_t i = 0; i < run.size(); ++i) sums[i] += factor * row_of_a[i];
      }
      for (std::size_t i = 0; i < run.size(); ++i) run[i] += scale * sums[i];
    });
  }
};

TensorSource claim(TensorSources& tensors, const std::string& name, const Shape& shape, const JsonFields& config) {
  auto entry = tensors.extract(name);
  if (entry.empty()) fail<InputError>("{}: the adapter's weight '{}' is missing", config.where(), name);
  if (entry.mapped().shape != shape)
    fail<InputError>("{}: '{}' has the shape {}, but the base model and 'r' ask for {}", config.where(), name,
                     describe(entry.mapped().shape), describe(shape));
  return std::move(entry.mapped());
}

struct TrainedAdapter {
  AdapterSettings settings;
  std::vector<std::pair<LinearLayer, std::vector<Update>>> layers;  ///< Only those that have an update.
};

/// The adapter's name for a module.
std::string name_in(const TensorSources& tensors, const std::string& module) {
  for (const std::string& name : names_in_adapters(module))
    if (tensors.contains(adapter_tensor_name(name, 'A'))) return name;
  return module;
}

/// PEFT also gives the towers adapters. Training on text leaves their B at zero, so that they change nothing.
void drop_idle_tower_adapters(TensorSources& tensors, const JsonFields& config) {
  constexpr std::string_view kOfB = ".lora_B.weight";
  for (const auto& [name, b] : TensorSources(tensors)) {
    const bool is_of_tower =
        name.find("language_model.") == std::string::npos && name.find("model.layers.") == std::string::npos;
    if (!is_of_tower || !name.starts_with(kAdapterPrefix) || !name.ends_with(kOfB)) continue;
    std::vector<float> values(numel_of(b.shape));
    b.read(0, values);
    const std::string module = name.substr(kAdapterPrefix.size(), name.size() - kAdapterPrefix.size() - kOfB.size());
    if (std::ranges::any_of(values, [](float value) { return value != 0; }))
      fail<InputError>("{}: the adapter changes '{}', which is outside the text model's blocks; merge it with PEFT",
                       config.where(), module);
    tensors.erase(name);
    tensors.erase(adapter_tensor_name(module, 'A'));
  }
}

TrainedAdapter match_adapter(const CausalLm& model, const JsonFields& config, TensorSources tensors) {
  refuse_variants(config);
  if (tensors.empty()) fail<InputError>("{}: the adapter has no weights", config.where());
  const std::int64_t rank = read_size(config, "r");
  // Rank-stabilised LoRA divides by the root of the rank.
  const double factor = config.get_or("use_rslora", false) ? std::sqrt(rank) : 1;
  TrainedAdapter adapter{.settings = {.rank = rank, .alpha = config.get<double>("lora_alpha") * factor}};

  for (const LinearLayer& layer : adaptable_layers(model)) {
    std::vector<Update> updates;
    for (const StoredPart& part : layer.parts) {
      const std::string module = name_in(tensors, part.module());
      const std::string a = adapter_tensor_name(module, 'A');
      const std::string b = adapter_tensor_name(module, 'B');
      if (!tensors.contains(a) && !tensors.contains(b)) continue;
      updates.push_back({.part = part,
                         .a = claim(tensors, a, {rank, part.shape[1]}, config),
                         .b = claim(tensors, b, {part.shape[0], rank}, config)});
    }
    if (!updates.empty()) adapter.layers.emplace_back(layer, std::move(updates));
  }
  if (model.config().with_towers != nullptr) drop_idle_tower_adapters(tensors, config);
  if (!tensors.empty())
    fail<InputError>(
        "{}: the adapter's weight '{}' is not LoRA on one of the base model's linear layers, the head, routers and "
        "experts aside; check the base, or merge this adapter with PEFT",
        config.where(), tensors.begin()->first);
  return adapter;
}

/// The updates' matrices A or B, one below the other.
Initializer stacked(const std::vector<Update>& updates, TensorSource Update::*matrix) {
  std::vector<std::pair<StoredPart, ReadValues>> sources;
  std::int64_t rows = 0;
  for (const Update& update : updates) {
    const TensorSource& source = update.*matrix;
    sources.emplace_back(StoredPart{.first_row = rows, .shape = source.shape}, source.read);
    rows += source.shape[0];
  }
  return initializer_of(std::move(sources));
}

}  // namespace

void load_adapter(CausalLm& model, const JsonFields& config, TensorSources tensors) {
  const TrainedAdapter adapter = match_adapter(model, config, std::move(tensors));
  for (const NamedParameter& named : model.parameters()) named.parameter.freeze();
  for (const auto& [layer, updates] : adapter.layers) {
    std::vector<RowRange> outputs;
    for (const Update& update : updates)
      outputs.push_back({.first = update.part.first_row, .count = update.part.shape[0]});
    layer.module->adapt(std::move(outputs), adapter.settings);
    layer.module->adapter()->a().set_initializer(stacked(updates, &Update::a));
    layer.module->adapter()->b().set_initializer(stacked(updates, &Update::b));
  }
}

void merge_adapter(const CausalLm& model, const JsonFields& config, TensorSources tensors) {
  const TrainedAdapter adapter = match_adapter(model, config, std::move(tensors));
  const auto scale = static_cast<float>(adapter.settings.alpha / static_cast<double>(adapter.settings.rank));
  for (const auto& [layer, updates] : adapter.layers) {
    layer.weight.set_initializer(
        [base = layer.weight.impl().initializer, updates = updates, scale](const InitialValues& piece) {
          base(piece);
          for (const Update& update : updates) update.add_to(piece, scale);
        });
  }
}

}  // namespace fp8train
