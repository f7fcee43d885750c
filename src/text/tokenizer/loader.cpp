#include "text/tokenizer/loader.hpp"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "core/check.hpp"
#include "io/files.hpp"
#include "io/json.hpp"

namespace fp8train::text {
namespace {

namespace fs = std::filesystem;

using tokenizer_class::kGpt2;
using tokenizer_class::kLlama;
using tokenizer_class::kQwen2;

/// A JSON file that reads as an empty object if it is absent.
class OptionalFile {
 public:
  explicit OptionalFile(const fs::path& path) : name_(path.string()), json_(Json::object()) {
    std::error_code unreadable;
    present_ = fs::exists(path, unreadable) || unreadable;
    if (present_) json_ = read_json(path);
  }

  bool present() const { return present_; }
  JsonFields fields() const { return {json_, name_}; }

 private:
  std::string name_;
  Json json_;
  bool present_;
};

/// LlamaTokenizer places space markers by its own settings, whichever way tokenizer.json does it.
void mark_spaces_as_llama(const JsonFields& config, Pipeline& pipeline) {
  using Prepend = Metaspace::Prepend;
  const bool prefix = config.get_or("add_prefix_space", true);
  const Prepend scheme = config.get_or("legacy", false) ? Prepend::Always : Prepend::First;
  pipeline.normalizer = Normalizer::None;
  pipeline.pre_tokenizer.metaspace = Metaspace{.prepend = prefix ? scheme : Prepend::Never};
  pipeline.first_spaces = prefix ? FirstSpaces::DropLeading : FirstSpaces::Keep;
}

Pipeline from_tokenizer_json(const JsonFields& root, const JsonFields& config, std::string_view class_name) {
  Pipeline pipeline = read_tokenizer_json(root);
  if (pipeline.alphabet.by_character()) {
    if (class_name == kLlama) mark_spaces_as_llama(config, pipeline);
  } else if (config.get_or("add_prefix_space", false) && !pipeline.pre_tokenizer.add_prefix_space) {
    config.reject("add_prefix_space", "is true, but false in tokenizer.json; make the two agree");
  }
  return pipeline;
}

[[noreturn]] void fail_without_files(const fs::path& folder) {
  const char* what = is_file(folder / "tokenizer.model") ? "SentencePiece's tokenizer.model is not supported"
                                                         : "text needs it, or vocab.json with merges.txt";
  fail<InputError>(
      "{} is missing, and {}; transformers writes one with "
      "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
      (folder / "tokenizer.json").string(), what);
}

/// These two files do not say how to find words. The class does.
Pipeline from_vocab_and_merges(const fs::path& folder, const JsonFields& config, std::string_view class_name) {
  if (!is_file(folder / "vocab.json") || !is_file(folder / "merges.txt")) fail_without_files(folder);
  Pipeline pipeline;
  pipeline.pre_tokenizer.add_prefix_space = config.get_or("add_prefix_space", false);
  if (class_name == kGpt2) {
    pipeline.pre_tokenizer.words = Split{Regex(kGpt2Pattern)};
  } else if (class_name == kQwen2) {
    pipeline.normalizer = Normalizer::Nfc;
    pipeline.pre_tokenizer.splits.push_back({Regex(kQwen2Pattern)});
  } else {
    fail<InputError>("{}: without a tokenizer.json, 'tokenizer_class' must be {} or {}, not '{}'", config.where(),
                     kGpt2, kQwen2, class_name);
  }
  read_bpe_files(folder / "vocab.json", folder / "merges.txt", pipeline);
  return pipeline;
}

}  // namespace

Pipeline read_tokenizer_folder(const fs::path& folder, const std::vector<std::string>& additional_special_tokens) {
  const OptionalFile tokenizer_json(folder / "tokenizer.json");
  const OptionalFile config_file(folder / kTokenizerConfigFile);
  const OptionalFile special_tokens(folder / "special_tokens_map.json");
  const OptionalFile added_tokens(folder / "added_tokens.json");
  const OptionalFile model(folder / "config.json");
  const JsonFields config = config_file.fields();
  require_value(config, "split_special_tokens", false);
  const std::string class_name = tokenizer_class::of(config, model.fields());

  Pipeline pipeline = tokenizer_json.present() ? from_tokenizer_json(tokenizer_json.fields(), config, class_name)
                                               : from_vocab_and_merges(folder, config, class_name);
  const Json defaults = tokenizer_class::default_tokens(class_name);
  read_special_tokens({.tokenizer_json = tokenizer_json.fields(),
                       .config = config,
                       .special_tokens = special_tokens.fields(),
                       .added_tokens = added_tokens.fields(),
                       .model = model.fields(),
                       .defaults = JsonFields(defaults, class_name),
                       .additional = additional_special_tokens},
                      pipeline);
  // Beside a tokenizer.json these two settings do not count: its post-processor decides.
  if (!tokenizer_json.present()) {
    if (pipeline.bos_id && config.get_or("add_bos_token", false)) pipeline.prefix = {*pipeline.bos_id};
    if (pipeline.eos_id && config.get_or("add_eos_token", false)) pipeline.suffix = {*pipeline.eos_id};
  }
  return pipeline;
}

}  // namespace fp8train::text

namespace fp8train::tokenizer_class {
namespace {

/// The model types for which AutoTokenizer takes its generic class, whichever the files name.
constexpr std::string_view kGenericTypes[] = {
    "granite", "granitemoe", "granitemoehybrid", "granitemoeshared", "mistral", "olmo2", "olmo3", "phi3"};

/// The class of a model type, if the files name none.
constexpr std::pair<std::string_view, std::string_view> kUsualClasses[] = {
    {"gemma3", kGemma},   {"gemma3_text", kGemma},  {"gpt2", kGpt2},
    {"opt", kGpt2},       {"qwen3", kQwen2},        {"qwen3_moe", kQwen2},
    {"qwen3_5", kQwen35}, {"qwen3_5_moe", kQwen35}, {"qwen3_5_text", kQwen35}};

}  // namespace

std::string of(const JsonFields& config, const JsonFields& model) {
  const auto type = model.get_or<std::string>("model_type", "");
  if (std::ranges::count(kGenericTypes, type) > 0) return "";
  if (type == "qwen2") return std::string(kQwen2);
  auto name = config.get_or("tokenizer_class", model.get_or<std::string>("tokenizer_class", ""));
  if (name.ends_with("Fast")) name.resize(name.rfind("Fast"));
  if (!name.empty()) return name;
  for (const auto& [known_type, usual] : kUsualClasses)
    if (type == known_type) return std::string(usual);
  return "";
}

Json default_tokens(std::string_view name) {
  constexpr const char* kEnd = "<|endoftext|>";
  if (name == kGpt2) return {{"bos_token", kEnd}, {"eos_token", kEnd}, {"unk_token", kEnd}};
  if (name == kQwen2 || name == kQwen35) return {{"eos_token", kEnd}, {"pad_token", kEnd}, {"unk_token", kEnd}};
  if (name == kLlama) return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (name == kGemma)
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  return Json::object();
}

}  // namespace fp8train::tokenizer_class
