#include "hub/load.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <set>
#include <utility>
#include <vector>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "hub/block_fp8.hpp"
#include "hub/linear_layers.hpp"
#include "hub/lora.hpp"
#include "hub/saved_modules.hpp"
#include "hub/vocabulary.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "io/pickled_weights.hpp"
#include "kernels/common/random.hpp"
#include "models/family.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

constexpr std::size_t kMaxModelConfigBytes = 16 << 20;

TensorSource source_of(const StoredTensor& tensor) {
  return {.shape = tensor.shape,
          .read = [tensor](std::int64_t first, std::span<float> values) { tensor.read(first, values); }};
}

/// A model's tensors, as its parameters claim them.
class WeightFiles {
 public:
  explicit WeightFiles(const ModelFiles& files) : name_(files.name()), tensors_(open_weights(files)) {}

  const StoredTensors& tensors() const { return tensors_; }
  bool is_claimed(const std::string& name) const { return claimed_.contains(name); }

  /// Also claims any copies under the part's other names.
  const StoredTensor& claim(const StoredPart& part) {
    const StoredTensor* found = nullptr;
    for (const std::string& name : part.names) {
      const StoredTensor* copy = claim(name);
      if (copy == nullptr) continue;
      if (found != nullptr && !have_equal_values(source_of(*found), source_of(*copy)))
        fail<InputError>("{}: '{}' and '{}' differ, but config.json makes them one weight; check tie_word_embeddings",
                         name_, found->name, name);
      found = copy;
    }
    if (found == nullptr)
      fail<InputError>("{}: the weight '{}' is missing; the weights must be those of the model in config.json", name_,
                       part.names.front());
    if (found->shape != part.file_shape())
      fail<InputError>("{}: '{}' has the shape {}, but config.json asks for {}", found->file->path().string(),
                       found->name, describe(found->shape), describe(part.file_shape()));
    return *found;
  }

  /// Claims the scales of an FP8 tensor too.
  ReadValues reader_of(const StoredTensor& whole, const StoredPart& part) {
    const auto own = [&](const StoredTensor& tensor) { return part.stack ? tensor.at(part.stack->index) : tensor; };
    if (whole.dtype() != DType::E4M3) {
      const auto read = part.transposed ? &StoredTensor::read_transposed : &StoredTensor::read;
      return
          [tensor = own(whole), read](std::int64_t first, std::span<float> values) { (tensor.*read)(first, values); };
    }
    const StoredTensor* scales = claim(block_fp8::scales_name(whole.name));
    if (scales == nullptr || part.transposed)
      fail<InputError>("{}: '{}' is in fp8, but is not a linear layer's weight with its scales in '{}'",
                       whole.file->path().string(), whole.name, block_fp8::scales_name(whole.name));
    return block_fp8::reader(own(whole), own(*scales));
  }

 private:
  const StoredTensor* claim(const std::string& name) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return nullptr;
    claimed_.insert(name);
    return &found->second;
  }

  std::string name_;
  StoredTensors tensors_;
  std::set<std::string> claimed_;
};

/// One in FP8 is decoded, since the model may be saved without a quantization_config. Its scales sort after it.
void keep_surplus(CausalLm& model, WeightFiles& weights) {
  for (const auto& [name, tensor] : weights.tensors()) {
    if (weights.is_claimed(name) || model.ignores_stored(name)) continue;
    if (!model.keeps_stored(name))
      fail<InputError>("{}: the model in config.json has no place for the weight '{}'", tensor.file->path().string(),
                       name);
    model.keep({.name = name,
                .dtype = tensor.dtype() == DType::E4M3 ? DType::BF16 : tensor.dtype(),
                .values = {.shape = tensor.shape, .read = weights.reader_of(tensor, {})}});
  }
}

void attach_weights(CausalLm& model, const ModelFiles& files) {
  block_fp8::check_config(JsonFields(*model.config().json, model.config().file));
  WeightFiles weights(files);
  model.match_layout(weights.tensors());
  std::map<DType, std::int64_t> elements;
  for (const NamedParameter& named : model.parameters()) {
    std::vector<std::pair<StoredPart, ReadValues>> sources;
    for (const StoredPart& part :
         model.stored_weight(named.name, model.config().layout).parts(named.parameter.shape())) {
      const StoredTensor& tensor = weights.claim(part);
      if (tensor.dtype() != DType::E4M3) elements[tensor.dtype()] += numel_of(part.shape);
      sources.emplace_back(part, weights.reader_of(tensor, part));
    }
    named.parameter.set_initializer(initializer_of(std::move(sources)));
  }
  keep_surplus(model, weights);
  // Some files keep their norms in FP32 beside 16-bit matrices.
  const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
  if (!elements.empty()) model.set_source_dtype(std::max_element(elements.begin(), elements.end(), fewer)->first);
}

/// PEFT's folders have no fingerprint.
void check_base(const CausalLm& base, const ModelFiles& adapter) {
  const std::filesystem::path file = std::filesystem::path(adapter.name()) / kBaseFingerprintFile;
  if (is_file(file) && has_other_base({{kBaseFingerprintFile, read_file(file, kMaxJsonBytes)}}, base_fingerprint(base)))
    fail<InputError>(
        "{}: the base model {} has other weights than those that the adapter was trained on; point "
        "base_model_name_or_path in {} at those, or delete {} to use the adapter on these",
        adapter.name(), adapter.base()->name(), kAdapterConfigFile, kBaseFingerprintFile);
}

struct AdapterFiles {
  explicit AdapterFiles(const ModelFiles& files) : file(files.require(kAdapterConfigFile)), config(read_json(file)) {
    for (const auto& [name, tensor] : open_safetensors(files.require(kAdapterWeightsFile)))
      tensors[name] = source_of(tensor);
  }

  JsonFields fields() const { return {config, file.string()}; }

  std::filesystem::path file;
  Json config;
  TensorSources tensors;
};

std::unique_ptr<CausalLm> with_adapter_folder(std::unique_ptr<CausalLm> model, const ModelFiles& files,
                                              const ModelOptions& options) {
  check_base(*model, files);
  AdapterFiles adapter(files);
  model = with_saved_modules(std::move(model), adapter.fields(), adapter.tensors, options);
  if (options.merge_adapter) {
    merge_adapter(*model, adapter.fields(), std::move(adapter.tensors));
  } else {
    load_adapter(*model, adapter.fields(), std::move(adapter.tensors));
  }
  return model;
}

/// Of an adapter, its base's.
ModelConfig read_config_file(const ModelFiles& files) {
  const std::filesystem::path file = files.require(kConfigFile);
  return parse_model_config(read_file(file, kMaxModelConfigBytes), file);
}

/// An adapter is of use only with a base that files hold.
void check_lora_base(const ModelFiles& files, const ModelOptions& options) {
  if (options.from_scratch)
    fail<InputError>("lora_r cannot go with from_scratch: LoRA trains beside the weights of a trained model");
  if (files.base() != nullptr)
    fail<InputError>("{} is an adapter itself; merge it with 'fp8train export', and train a new one on the result",
                     files.name());
}

namespace fs = std::filesystem;

StoredTensors open_shards(const ModelFiles& files, const fs::path& index_file, StoredTensors (*open)(const fs::path&)) {
  const Json index = read_json(index_file);
  const JsonFields weight_map = JsonFields(index, index_file.string()).object("weight_map");
  std::map<std::string, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& item : weight_map.json().items()) {
    const std::string& name = item.key();
    const auto shard = weight_map.get<std::string>(name);
    if (!stays_inside_folder(shard))
      weight_map.reject(name, fmt::format("names {}, which is outside the model's folder", describe(item.value())));
    const std::string file = fs::path(shard).lexically_normal();  // Or else each spelling would read it anew.
    if (!shards.contains(file)) shards[file] = open(files.require(file));
    if (!tensors.insert(shards[file].extract(name)).inserted)
      weight_map.reject(name, fmt::format("names {}, which has no such tensor", shard));
  }
  return tensors;
}

StoredTensors open_any_format(const ModelFiles& files) {
  if (const auto single = files.find(kWeightsFile)) return open_safetensors(*single);
  if (const auto index = files.find(kWeightsIndexFile)) return open_shards(files, *index, open_safetensors);
  if (const auto single = files.find(kPickledWeightsFile)) return open_pickled_weights(*single);
  if (const auto index = files.find(kPickledWeightsIndexFile)) return open_shards(files, *index, open_pickled_weights);
  return open_safetensors(files.require(kWeightsFile));  // Throws, and says why the file is not there.
}

/// Training moves nearly every element of a weight, so a few will do, and a large base is not read twice.
constexpr std::int64_t kSampled = 1024;

RandomKey with_sample(RandomKey hash, std::int64_t count, const ReadValues& read) {
  std::vector<float> values(std::min(count, kSampled));
  read((count - std::ssize(values)) / 2, values);
  for (const float value : values) hash = hash.with(std::bit_cast<std::uint32_t>(value));
  return hash;
}

RandomKey with_sample(RandomKey hash, const Parameter& parameter) {
  return with_sample(hash, parameter.numel(), [&](std::int64_t first, std::span<float> values) {
    parameter.impl().initializer({.seed = 0, .first = first, .values = values});
  });
}

std::unique_ptr<CausalLm> stored_model(const ModelFiles& files, const ModelConfig& config,
                                       const ModelOptions& options) {
  ModelConfig of_weights = read_config_file(files);
  of_weights.eos_token_ids = config.eos_token_ids;
  std::unique_ptr<CausalLm> model = build_model(of_weights, options);
  attach_weights(*model, files.base() != nullptr ? *files.base() : files);
  const std::string fingerprint = options.lora ? base_fingerprint(*model).at(kBaseFingerprintFile) : "";
  if (files.base() != nullptr) {
    // New tokens make a new model, which takes over the weights and no adapters.
    ModelOptions of_adapter = options;
    of_adapter.merge_adapter = options.merge_adapter || !options.new_tokens.empty();
    of_adapter.new_tokens = {};
    model = with_adapter_folder(std::move(model), files, of_adapter);
  }
  const ModelConfig grown = with_room_for(model->config(), options.new_tokens);
  model = with_vocabulary(std::move(model), grown, options);
  model->set_fingerprint_of_base(fingerprint);
  return model;
}

}  // namespace

ModelConfig read_model_config(const ModelFiles& files) {
  ModelConfig config = read_config_file(files);
  if (files.base() != nullptr) {
    const AdapterFiles adapter(files);
    config = with_vocab_size(config, adapter_vocab_size(adapter.fields(), adapter.tensors, config.vocab_size));
  }
  if (const auto generation = files.find_optional(kGenerationConfigFile))
    add_generation_eos(read_file(*generation, kMaxModelConfigBytes), *generation, config);
  return config;
}

ModelConfig with_room_for(const ModelConfig& config, const TokenRange& new_tokens) {
  return with_vocab_size(config, std::max(config.vocab_size, new_tokens.end));
}

std::unique_ptr<CausalLm> load_model(const ModelFiles& files, const ModelOptions& options) {
  if (options.lora) check_lora_base(files, options);
  ModelConfig config = read_model_config(files);
  if (options.from_scratch) config.with_towers = nullptr;  // There is nothing to fill them with.
  std::unique_ptr<CausalLm> model = options.from_scratch || options.shapes_only
                                        ? build_model(with_room_for(config, options.new_tokens), options)
                                        : stored_model(files, config, options);
  if (options.lora) add_adapters(*model, *options.lora);
  return model;
}

StoredTensors open_weights(const ModelFiles& files) {
  StoredTensors tensors = open_any_format(files);
  files.note_weights_complete();
  return tensors;
}

Attachments base_fingerprint(const CausalLm& model) {
  if (!model.fingerprint_of_base().empty()) return {{kBaseFingerprintFile, model.fingerprint_of_base()}};
  RandomKey hash;
  for (const NamedParameter& named : stored_parameters(model)) hash = with_sample(hash, named.parameter);
  return {{kBaseFingerprintFile, fmt::format("{:016x}\n", hash.value)}};
}

std::string untrained_fingerprint(const CausalLm& model) {
  RandomKey hash;
  bool has_any = !model.kept_tensors().empty();
  for (const KeptTensor& kept : model.kept_tensors())
    hash = with_sample(hash, numel_of(kept.values.shape), kept.values.read);
  for (const NamedParameter& named : model.parameters()) {
    if (!named.parameter.impl().frozen) continue;
    hash = with_sample(hash, named.parameter);
    has_any = true;
  }
  return has_any ? fmt::format("{:016x}", hash.value) : "";
}

bool has_other_base(const Attachments& saved, const Attachments& current) {
  return saved.contains(kBaseFingerprintFile) && current.contains(kBaseFingerprintFile) &&
         saved.at(kBaseFingerprintFile) != current.at(kBaseFingerprintFile);
}

}  // namespace fp8train
