#include "hub/saved_modules.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "hub/linear_layers.hpp"
#include "hub/vocabulary.hpp"
#include "io/json.hpp"
#include "models/family.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

constexpr const char* kTokenIndicesKey = "trainable_token_indices";
/// Despite its name, it holds the rows themselves.
constexpr std::string_view kRowsMember = "token_adapter.trainable_tokens_delta";
/// Where PEFT has a table: in a module that trains or was resized, or below rows that train.
constexpr std::array<std::string_view, 2> kTableMembers = {"weight", "token_adapter.base_layer.weight"};
/// What it saves of a resized table besides, and does not compute with or also has under another name.
constexpr std::array<std::string_view, 3> kCopyMembers = {"original_module.weight", "modules_to_save.weight",
                                                          "token_adapter.trainable_tokens_original"};

/// The weights and biases that can train in full, under PEFT's names. A tied one comes under both of its names.
std::vector<AdapterTensor> savable_tensors(const CausalLm& model) {
  std::vector<AdapterTensor> tensors;
  for (const NamedParameter& named : stored_parameters(model)) {
    for (const StoredPart& part : model.stored_weight(named.name, peft_layout(model)).parts(named.parameter.shape())) {
      const std::string& name = part.names.front();
      if ((name.ends_with(".weight") || name.ends_with(".bias")) && name.find(".experts.") == std::string::npos)
        tensors.push_back({named.parameter, part});
    }
  }
  if (const NamedTable head = token_tables(model).back(); has_tied_head(model))
    tensors.push_back(
        {head.layer->table(), {.names = {head.module + ".weight"}, .shape = head.layer->table().shape()}});
  return tensors;
}

/// Whether `name` is the end of the name of `module`, or of a module around it.
bool names_module(const std::string& name, const std::string& module) {
  return (module + ".").find(name + ".") != std::string::npos;
}

/// The frozen tables that have rows which train. PEFT gives a tied head those of the embeddings by itself.
std::vector<NamedTable> tables_with_rows(const CausalLm& model) {
  std::vector<NamedTable> tables = token_tables(model);
  if (has_tied_head(model)) tables.pop_back();
  std::erase_if(tables, [](const NamedTable& named) {
    return named.layer->rows() == nullptr || !named.layer->table().impl().frozen;
  });
  return tables;
}

std::optional<TensorSource> take_tensor(TensorSources& tensors, const std::string& module, std::string_view member) {
  for (const std::string& name : names_in_adapters(module))
    if (auto entry = tensors.extract(fmt::format("{}{}.{}", kAdapterPrefix, name, member))) return entry.mapped();
  return std::nullopt;
}

void require_shape(const TensorSource& tensor, const Shape& shape, const std::string& name, const JsonFields& config) {
  if (tensor.shape != shape)
    fail<InputError>("{}: the adapter's '{}' has the shape {}, but its model asks for {}", config.where(), name,
                     describe(tensor.shape), describe(shape));
}

/// The key has the embeddings' ids, or an object with those of each module.
std::vector<std::int32_t> token_indices_of(const JsonFields& config, const std::string& module, bool is_embeddings) {
  const Json* given = config.find(kTokenIndicesKey);
  if (given == nullptr) return {};
  const std::string where = fmt::format("{}: '{}'", config.where(), kTokenIndicesKey);
  if (!given->is_object()) return is_embeddings ? read_token_indices(*given, where) : std::vector<std::int32_t>();
  for (const std::string& name : names_in_adapters(module))
    for (const auto& [end, ids] : given->items())
      if (name.ends_with(end)) return read_token_indices(ids, where);
  return {};
}

struct SavedTable {
  std::optional<TensorSource> whole;
  std::optional<TensorSource> rows;
  std::vector<std::int32_t> ids;
};

SavedTable take_table(TensorSources& tensors, const JsonFields& config, const std::string& module, bool is_embeddings) {
  SavedTable table{.rows = take_tensor(tensors, module, kRowsMember),
                   .ids = token_indices_of(config, module, is_embeddings)};
  for (const std::string_view member : kTableMembers)
    if (auto whole = take_tensor(tensors, module, member)) table.whole = std::move(whole);
  for (const std::string_view member : kCopyMembers) take_tensor(tensors, module, member);
  return table;
}

/// PEFT trains a copy of each module to save, which unties it unless `ensure_weight_tying` is set.
bool stays_tied(const SavedTable& embeddings, const SavedTable& head) {
  if (!head.ids.empty() && embeddings.ids.empty()) return false;
  if (embeddings.whole && head.whole) return have_equal_values(*embeddings.whole, *head.whole);
  return !embeddings.whole && !head.whole;
}

void overwrite_part(const AdapterTensor& place, const TensorSource& tensor, const JsonFields& config) {
  require_shape(tensor, place.part.file_shape(), place.part.names.front(), config);
  const Initializer of_part =
      initializer_of({{place.part, (place.part.transposed ? transposed(tensor) : tensor).read}});
  const bool is_whole = place.part.shape == place.parameter.shape();
  place.parameter.set_initializer([=, rest = place.parameter.impl().initializer](const InitialValues& piece) {
    if (!is_whole) rest(piece);
    of_part(piece);
  });
}

void overwrite_table(const NamedTable& named, const SavedTable& saved, const JsonFields& config) {
  const Parameter& table = named.layer->table();
  if (saved.whole) overwrite_part({table, {.names = {named.module}, .shape = table.shape()}}, *saved.whole, config);
  if (saved.ids.empty() && !saved.rows) return;
  if (saved.ids.empty()) config.reject(kTokenIndicesKey, fmt::format("lacks the ids of the rows of {}", named.module));
  const std::string name = fmt::format("{}.{}", named.module, kRowsMember);
  if (!saved.rows) fail<InputError>("{}: the adapter's weight '{}' is missing", config.where(), name);
  require_shape(*saved.rows, {std::ssize(saved.ids), table.shape()[1]}, name, config);
  if (const std::int32_t id = std::ranges::max(saved.ids); id >= table.shape()[0])
    config.reject(kTokenIndicesKey, fmt::format("has {}, but {} has {} rows", id, named.module, table.shape()[0]));
  replace_rows(table, saved.ids, saved.rows->read);
}

}  // namespace

std::vector<Parameter> parameters_to_save(const CausalLm& model, const std::vector<std::string>& names) {
  const std::vector<AdapterTensor> tensors = savable_tensors(model);
  for (const std::string& name : names) {
    if (std::ranges::any_of(tensors, [&](const AdapterTensor& it) { return names_module(name, it.part.module()); }))
      continue;
    std::set<std::string> choices;
    for (const AdapterTensor& tensor : tensors) choices.emplace(last_name(tensor.part.module()));
    fail<InputError>("lora_modules_to_save: '{}' names no layer that can train in full; the choices are: {}", name,
                     fmt::join(choices, ", "));
  }
  const auto is_named = [&](const AdapterTensor& tensor) {
    return std::ranges::any_of(names,
                               [&](const std::string& name) { return names_module(name, tensor.part.module()); });
  };
  std::vector<Parameter> parameters;
  for (const AdapterTensor& tensor : tensors)
    if (is_named(tensor)) parameters.push_back(tensor.parameter);
  for (const AdapterTensor& tensor : tensors) {
    const bool is_fused = tensor.part.shape != tensor.parameter.shape();
    if (is_fused && !is_named(tensor) && std::ranges::count(parameters, tensor.parameter) > 0)
      fail<InputError>("lora_modules_to_save: {} is fused with a layer that is named there; name it too",
                       last_name(tensor.part.module()));
  }
  return parameters;
}

std::vector<AdapterTensor> saved_module_tensors(const CausalLm& model) {
  std::vector<AdapterTensor> tensors = savable_tensors(model);
  std::erase_if(tensors, [](const AdapterTensor& tensor) { return tensor.parameter.impl().frozen; });
  for (const NamedTable& named : tables_with_rows(model)) {
    const Parameter& rows = named.layer->rows()->values();
    tensors.push_back({rows, {.names = {fmt::format("{}.{}", named.module, kRowsMember)}, .shape = rows.shape()}});
  }
  for (AdapterTensor& tensor : tensors) tensor.part.names.front().insert(0, kAdapterPrefix);
  return tensors;
}

void describe_saved_modules(const CausalLm& model, Json& config) {
  std::set<std::string> modules;
  for (const AdapterTensor& tensor : savable_tensors(model))
    if (!tensor.parameter.impl().frozen) modules.insert(tensor.part.module());
  if (!modules.empty()) config["modules_to_save"] = modules;
  for (const NamedTable& named : tables_with_rows(model))
    config[kTokenIndicesKey][last_name(named.module)] = named.layer->rows()->ids();
}

std::int64_t adapter_vocab_size(const JsonFields& config, const TensorSources& tensors, std::int64_t of_base) {
  std::int64_t size = of_base;
  for (const std::string module : {"embed_tokens", "wte", "lm_head"}) {
    for (const std::string_view member : kTableMembers) {
      const std::string end = fmt::format(".{}.{}", module, member);
      for (const auto& [name, tensor] : tensors)
        if (name.ends_with(end) && tensor.shape.size() == 2) return tensor.shape[0];
    }
    for (const std::int32_t id : token_indices_of(config, module, /*is_embeddings=*/true))
      size = std::max<std::int64_t>(size, id + 1);
  }
  return size;
}

std::unique_ptr<CausalLm> with_saved_modules(std::unique_ptr<CausalLm> base, const JsonFields& config,
                                             TensorSources& tensors, const ModelOptions& options) {
  ModelConfig shape = with_vocab_size(base->config(), adapter_vocab_size(config, tensors, base->config().vocab_size));
  std::vector<SavedTable> saved;
  for (const NamedTable& named : token_tables(*base))
    saved.push_back(take_table(tensors, config, named.module, saved.empty()));
  if (has_tied_head(*base)) {
    if (stays_tied(saved.front(), saved.back())) {
      saved.pop_back();
    } else {
      shape = with_untied_head(shape);
    }
  }

  std::unique_ptr<CausalLm> model = with_vocabulary(std::move(base), shape, options);
  const std::vector<NamedTable> tables = token_tables(*model);
  for (std::size_t i = 0; i < saved.size(); ++i) overwrite_table(tables[i], saved[i], config);
  for (const AdapterTensor& place : savable_tensors(*model)) {
    if (const auto tensor = take_tensor(tensors, place.part.module(), last_name(place.part.names.front())))
      overwrite_part(place, *tensor, config);
  }
  return model;
}

}  // namespace fp8train
