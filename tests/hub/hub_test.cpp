// What holds with and without libcurl. download_test.cpp has the rest.
#include "hub/hub.hpp"

#include <cstdlib>
#include <map>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

/// Clears the hub's variables, and restores them at the end of the scope.
class CleanEnvironment {
 public:
  CleanEnvironment() {
    for (const char* name :
         {"HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN",
          "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT",
          "CURL_CA_BUNDLE", "SSL_CERT_FILE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "UNSET"}) {
      const char* value = std::getenv(name);
      before_[name] = value == nullptr ? std::nullopt : std::optional<std::string>(value);
      unsetenv(name);
    }
  }
  ~CleanEnvironment() {
    for (const auto& [name, value] : before_) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  static HubOptions after_setting(const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
    return HubOptions::from_environment();
  }

 private:
  std::map<std::string, std::optional<std::string>> before_;
};

TEST_CASE_METHOD(CleanEnvironment, "the most specific variable places the cache") {
  const test::TempDir home;
  CHECK_THROWS_WITH(ModelFiles("some-owner/tiny"), mentions("set HF_HOME"));
  CHECK(after_setting("HOME", home.path()).cache == home.path() / ".cache/huggingface/hub");
  CHECK(after_setting("XDG_CACHE_HOME", home.path() / "x").cache == home.path() / "x/huggingface/hub");
  CHECK(after_setting("HF_HOME", "~/hf").cache == home.path() / "hf/hub");
  CHECK(after_setting("HF_HUB_CACHE", "").cache == home.path() / "hf/hub");
  CHECK(after_setting("HF_HUB_CACHE", "models").cache == "models");
  CHECK(after_setting("HF_HUB_CACHE", "$HOME/a${HOME}b").cache ==
        home.path().string() + "/a" + home.path().string() + "b");
  CHECK(after_setting("HF_HUB_CACHE", "$UNSET/${UNSET}/${HOME/$").cache == "$UNSET/${UNSET}/${HOME/$");
  CHECK(after_setting("HF_HUB_CACHE", "$HF_HUB_CACHE/a").cache == "$HF_HUB_CACHE/a/a");
}

TEST_CASE_METHOD(CleanEnvironment, "the other hub variables are read as huggingface_hub reads them") {
  const test::TempDir home;
  home.write("token", "from-file\n");
  CHECK(after_setting("HF_HOME", home.path()).token == "from-file");
  CHECK(after_setting("HF_TOKEN", "from-variable").token == "from-variable");
  CHECK(after_setting("HF_ENDPOINT", "https://mirror.example/").endpoint == "https://mirror.example");
  CHECK(after_setting("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").token.empty());
  CHECK(after_setting("TRANSFORMERS_OFFLINE", "1").offline);
  CHECK(after_setting("HF_HUB_OFFLINE", "True").offline);
  CHECK_FALSE(after_setting("HF_HUB_OFFLINE", "0").offline);
  CHECK(after_setting("HF_HUB_DOWNLOAD_TIMEOUT", "90").http.timeout.count() == 90);
  CHECK(after_setting("SSL_CERT_FILE", "a.pem").http.ca_file == "a.pem");
  CHECK(after_setting("CURL_CA_BUNDLE", "b.pem").http.ca_file == "b.pem");
}

TEST_CASE("a folder's files are found in place") {
  const test::TempDir dir;
  const fs::path config = dir.write("config.json", "{}");
  const ModelFiles files(dir.path().string());
  CHECK(files.require("config.json") == config);
  CHECK_FALSE(files.find("tokenizer.json").has_value());
  CHECK_THROWS_WITH(files.require("tokenizer.json"), mentions(dir.path().string()) && mentions("tokenizer.json"));
  CHECK_THROWS_WITH(ModelFiles(config.string()), mentions("this is a file"));
  create_folder(dir.path() / ".export.incomplete");
  CHECK_THROWS_WITH(files.require("model.safetensors"), mentions("run the command that was saving it again"));
}

TEST_CASE("a mistyped path is not taken for a hub name") {
  const test::TempDir dir;
  const HubOptions options{.cache = dir.path(), .offline = true};
  for (const char* path : {"", "./absent", "../absent", "/absent", "~/absent", "absent/", "a/b/c", "my model"})
    CHECK_THROWS_WITH(ModelFiles(path, options), mentions("no such folder"));

  create_folder(dir.path() / "models");
  const fs::path before = fs::current_path();
  fs::current_path(dir.path());
  CHECK_THROWS_WITH(ModelFiles("models/gtp2", options), mentions("no such folder in 'models'"));
  CHECK_NOTHROW(ModelFiles("gpt2", options));
  CHECK_NOTHROW(ModelFiles("Qwen/Qwen2.5-0.5B", options));
  fs::current_path(before);
}

TEST_CASE("a cache that huggingface_hub filled serves offline") {
  const test::TempDir cache;
  cache.write("models--some-owner--tiny/refs/main", "c1");
  cache.write("models--some-owner--tiny/snapshots/c0/config.json", "older");
  cache.write("models--some-owner--tiny/snapshots/c1/config.json", "newest");
  cache.write("models--some-owner--tiny/.no_exist/c1/vocab.json", "");
  const ModelFiles files("some-owner/tiny", {.cache = cache.path(), .offline = true});
  CHECK(read_file(files.require("config.json")) == "newest");
  CHECK_THROWS_WITH(files.require("vocab.json"), mentions("has no vocab.json"));
  CHECK_THROWS_WITH(files.require("model.safetensors"), mentions("is not in the cache"));
}

struct OfflineCache {
  test::TempDir cache;

  void write(const std::string& name, const std::string& content = "{}") const {
    cache.write("models--some-owner--tiny/" + name, content);
  }
  std::optional<fs::path> find(std::string_view file) const {
    write("refs/main", "c1");
    return ModelFiles("some-owner/tiny", {.cache = cache.path(), .offline = true}).find(file);
  }
};

TEST_CASE_METHOD(OfflineCache, "offline, a file is absent only if it is known to be") {
  write("snapshots/c1/tokenizer_config.json");
  for (const char* file :
       {"chat_template.jinja", "generation_config.json", "tokenizer.json", "special_tokens_map.json"})
    CHECK_THROWS_WITH(find(file), mentions(file) && mentions("HF_HUB_OFFLINE") && mentions(".no_exist/c1"));

  write("trees/c1.json", R"({"format_version": 1, "files": {"generation_config.json": {"size": 2}}})");
  CHECK_FALSE(find("chat_template.jinja").has_value());
  CHECK_THROWS_AS(find("generation_config.json"), InputError);
  write("trees/c1.json", R"({"format_version": 1, "fil)");
  CHECK_THROWS_AS(find("chat_template.jinja"), InputError);
}

TEST_CASE_METHOD(OfflineCache, "offline, a file is not missed if the cache has it in another form") {
  write("snapshots/c1/tokenizer.json");
  write("snapshots/c1/tokenizer_config.json", R"({"chat_template": "own", "eos_token": "end"})");
  write("snapshots/c1/model.safetensors.index.json");
  for (const char* file : {"chat_template.jinja", "special_tokens_map.json", "vocab.json", "model.safetensors"})
    CHECK_FALSE(find(file).has_value());
}

TEST_CASE_METHOD(OfflineCache, "offline, what transformers records of a model like OPT is enough") {
  for (const char* file : {"vocab.json", "merges.txt"}) write(std::string("snapshots/c1/") + file);
  write(".no_exist/c1/chat_template.jinja", "");
  for (const char* file : {"tokenizer.model", "chat_template.json", "additional_chat_templates/tool_use.jinja"})
    CHECK_FALSE(find(file).has_value());
}

TEST_CASE_METHOD(OfflineCache, "a blob that all models share is found") {
  const fs::path repository = cache.path() / "models--some-owner--tiny";
  cache.write("blobs/ab/abcd", "shared");
  create_folder(repository / "blobs");
  create_folder(repository / "snapshots/c1");
  fs::create_symlink("../../blobs/ab/abcd", repository / "blobs/etag");
  fs::create_symlink("../../blobs/etag", repository / "snapshots/c1/tokenizer.json");
  CHECK(read_file(find("tokenizer.json").value()) == "shared");
}

TEST_CASE_METHOD(OfflineCache, "an adapter's base is at the revision that it names, or else at main") {
  const std::string pinned(40, 'a');
  write("refs/main", "c1");
  write("snapshots/c1/config.json");
  write("snapshots/" + pinned + "/config.json");
  const auto commit_for = [&](const std::string& revision) {
    cache.write("adapter/adapter_config.json",
                R"({"base_model_name_or_path": "some-owner/tiny", "revision": )" + revision + "}");
    const ModelFiles adapter(cache.path() / "adapter", {.revision = "other", .cache = cache.path(), .offline = true});
    CHECK_FALSE(adapter.commit().has_value());
    return adapter.base()->commit();
  };
  CHECK(commit_for('"' + pinned + '"') == pinned);
  CHECK(commit_for("null") == "c1");
}

}  // namespace
}  // namespace fp8train
