// A model's files, from a folder or from the Hugging Face hub by way of its standard cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/http.hpp"

namespace fp8train {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr std::string_view kPickledWeightsFile = "pytorch_model.bin";
inline constexpr std::string_view kPickledWeightsIndexFile = "pytorch_model.bin.index.json";
inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";
/// Ours: within a model's folder, the files of a save that has not finished.
inline constexpr std::string_view kPendingExportFolder = ".export.incomplete";

struct DownloadProgress {
  std::string_view file;
  std::int64_t received = 0;  ///< Bytes.
  std::int64_t total = 0;     ///< 0 if the hub does not say.
  bool finished = false;      ///< True in the last call for a file that arrived completely.
};

struct HubOptions {
  std::string endpoint = "https://huggingface.co";
  std::string revision = "main";  ///< A branch, a tag or a commit. It means nothing to a folder.
  std::filesystem::path cache;    ///< Holds the `models--*` and `datasets--*` folders.
  std::string token;              ///< Sent to the endpoint's own host and to no other.
  bool offline = false;           ///< Uses the cache alone.
  HttpOptions http;
  std::function<void(const DownloadProgress&)> on_progress;
  /// Told when a request is tried again, and when the cache is used because the hub cannot be reached.
  std::function<void(const std::string&)> on_warning;

  /// Reads the variables that huggingface_hub does; docs/models.md lists them.
  static HubOptions from_environment();
};

/// Whether a text has the form "name" or "owner/name". A folder of that name comes first all the same.
bool is_hub_name(std::string_view name);

class HubRepository;
class JsonFields;

/// Finds a model's files by name. A hub model's are downloaded when first asked for, all from one revision.
/// The folder of a PEFT adapter has its base's config.json, and its base's tokenizer unless it has one of its own.
class ModelFiles {
 public:
  /// Throws InputError for a path that is no folder. Does not use the network yet.
  explicit ModelFiles(std::string name_or_path, const HubOptions& options = HubOptions::from_environment());

  /// As the user gave it.
  const std::string& name() const { return name_; }
  /// The same, but valid in any working directory.
  std::string absolute_name() const;
  /// The commit that a hub model's files come from; nothing for a folder. Throws as find() does.
  std::optional<std::string> commit() const;

  /// The model that this adapter belongs to; null if this is no adapter.
  const ModelFiles* base() const { return base_.get(); }
  /// The model that an adapter_config.json names, at its `revision` or else at "main". Throws InputError if it is
  /// absent, or an adapter itself.
  static ModelFiles base_of(const JsonFields& adapter_config, const HubOptions& options);

  /// The file's path on this machine, or nothing if the model has no such file. A tokenizer's files lie in one
  /// folder. Throws DownloadError if the file may exist and cannot be fetched, and InputError if the hub has no such
  /// model, or if a model that is used offline was cached without the file.
  std::optional<std::filesystem::path> find(std::string_view file) const;
  /// As find(), for a file that the work can do without: if only the cache can be used, and that does not know the
  /// file, it warns and gives nothing.
  std::optional<std::filesystem::path> find_optional(std::string_view file) const;
  /// As find(), but throws for an absent file too.
  std::filesystem::path require(std::string_view file) const;

  /// To be called once all weights have been found. Until then, offline runs keep to the commit that was cached before.
  void note_weights_complete() const;

 private:
  bool comes_from_base(std::string_view file) const;

  std::string name_;
  std::shared_ptr<const ModelFiles> base_;
  std::shared_ptr<HubRepository> repository_;  ///< Null for a folder.
};

}  // namespace fp8train
