#include "hub/hub.hpp"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "core/check.hpp"
#include "hub/repository.hpp"
#include "io/ascii.hpp"
#include "io/environment.hpp"
#include "io/files.hpp"
#include "io/json.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kLongestTimeoutSeconds = 86'400;

bool flag_variable(std::initializer_list<const char*> names) {
  const std::string value = ascii::lower(environment_variable(names));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::string find_token(const fs::path& home) {
  if (flag_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  if (std::string token = environment_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}); !token.empty()) return token;
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, home, "token");
  try {
    return std::string(ascii::trim(read_file(file)));
  } catch (const InputError&) {
    return "";  // There is none, or in a shared HF_HOME it is another user's.
  }
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

}  // namespace

HubOptions HubOptions::from_environment() {
  const fs::path home = path_variable({"HF_HOME"}, user_cache_folder(), "huggingface");
  HubOptions options{.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home, "hub"),
                     .token = find_token(home),
                     .offline = flag_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
                     .http = {.ca_file = path_variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE"})}};
  if (const std::string endpoint = environment_variable({"HF_ENDPOINT"}); !endpoint.empty())
    options.endpoint = ascii::trim(endpoint, "/");
  if (const auto seconds = ascii::parse_count(environment_variable({"HF_HUB_DOWNLOAD_TIMEOUT"})))
    options.http.timeout = std::chrono::seconds(std::min(*seconds, kLongestTimeoutSeconds));
  return options;
}

bool is_hub_name(std::string_view name) {
  // "--" stands for the slash in the cache's folder names, and the hub forbids it.
  if (name.find("--") != std::string_view::npos) return false;
  const std::size_t slash = name.find('/');
  return ascii::is_plain_name(name.substr(0, slash)) &&
         (slash == std::string_view::npos || ascii::is_plain_name(name.substr(slash + 1)));
}

ModelFiles::ModelFiles(std::string name_or_path, const HubOptions& options) : name_(std::move(name_or_path)) {
  if (is_folder(name_)) {
    const fs::path file = fs::path(name_) / kAdapterConfigFile;
    if (!is_file(file)) return;
    const Json config = read_json(file);
    base_ = std::make_shared<ModelFiles>(base_of(JsonFields(config, file.string()), options));
    return;
  }
  if (is_file(name_)) fail<InputError>("{}: this is a file; name the model's folder instead", name_);
  if (!is_hub_name(name_))
    fail<InputError>("'{}': there is no such folder, and a model on the hub is named 'owner/name'", name_);
  // "models/gtp2" beside a folder "models" is a typo, and private names should not reach the hub.
  if (const fs::path parent = fs::path(name_).parent_path(); is_folder(parent))
    fail<InputError>("'{}': there is no such folder in '{}'; for the hub's model of that name, run from elsewhere",
                     name_, parent.string());
  repository_ = std::make_shared<HubRepository>(name_, options);
}

ModelFiles ModelFiles::base_of(const JsonFields& adapter_config, const HubOptions& options) {
  constexpr std::string_view kKey = "base_model_name_or_path";
  const auto name = adapter_config.get<std::string>(kKey);
  if (is_file(fs::path(name) / kAdapterConfigFile))
    adapter_config.reject(kKey, fmt::format("is {}, which is an adapter too; it must be a full model", name));
  HubOptions pinned = options;
  pinned.revision = adapter_config.get_or<std::string>("revision", HubOptions().revision);
  try {
    return ModelFiles(name, pinned);
  } catch (const InputError& error) {
    adapter_config.reject(kKey,
                          fmt::format("must lead to the model that the adapter was trained on: {}", error.what()));
  }
}

std::string ModelFiles::absolute_name() const {
  return repository_ ? name_ : fs::weakly_canonical(fs::absolute(name_)).string();
}

std::optional<std::string> ModelFiles::commit() const {
  if (!repository_) return std::nullopt;
  return repository_->commit();
}

void ModelFiles::note_weights_complete() const {
  if (repository_) repository_->note_weights_complete();
}

bool ModelFiles::comes_from_base(std::string_view file) const {
  if (!base_ || file.starts_with("adapter_")) return false;
  const auto has = [&](std::string_view name) { return is_file(fs::path(name_) / name); };
  if (file == "generation_config.json") return !has(file);
  return file == "config.json" || !(has("tokenizer.json") || has("vocab.json"));
}

std::optional<fs::path> ModelFiles::find(std::string_view file) const {
  if (!stays_inside_folder(file)) fail<InputError>("{}: '{}' is outside the model's folder", name_, file);
  if (comes_from_base(file)) return base_->find(file);
  if (repository_) return repository_->find(std::string(file));
  fs::path path = fs::path(name_) / file;
  if (!is_file(path)) return std::nullopt;
  return path;
}

std::optional<fs::path> ModelFiles::find_optional(std::string_view file) const {
  if (comes_from_base(file)) return base_->find_optional(file);
  return repository_ ? repository_->find_optional(std::string(file)) : find(file);
}

fs::path ModelFiles::require(std::string_view file) const {
  if (comes_from_base(file)) return base_->require(file);
  if (std::optional<fs::path> path = find(file)) return *std::move(path);
  if (repository_) repository_->fail_absent(std::string(file));
  if (is_folder(fs::path(name_) / kPendingExportFolder))
    fail<InputError>(
        "{}: the saving of this model was interrupted; run the command that was saving it again, which completes it",
        name_);
  fail<InputError>("{}: the model's folder has no {}", name_, file);
}

}  // namespace fp8train
