#include "io/weights.hpp"

#include <fnmatch.h>

#include "core/check.hpp"
#include "hub/hub.hpp"
#include "io/file_names.hpp"
#include "io/json.hpp"
#include "io/pickled_weights.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

constexpr const char* kShardPattern = "model-[0-9]*-of-[0-9]*.safetensors";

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

}  // namespace

StoredTensors open_weights(const ModelFiles& files) {
  StoredTensors tensors = open_any_format(files);
  files.note_weights_complete();
  return tensors;
}

std::vector<fs::path> shard_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name == kWeightsIndexFile || ::fnmatch(kShardPattern, name.c_str(), 0) == 0) files.push_back(entry.path());
  }
  return files;
}

}  // namespace fp8train
