// Added tokens and named ones, such as EOS, which up to five files describe.
#include <algorithm>
#include <array>
#include <string>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "text/tokenizer/loader.hpp"
#include "text/unicode.hpp"

namespace fp8train::text {
namespace {

/// In the order in which transformers numbers those that are new.
constexpr std::array<std::string_view, 7> kStandardNames = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                            "pad_token", "cls_token", "mask_token"};

/// The longest bounds the work at each byte of a text, and the sum the memory of the trie that finds them.
constexpr std::size_t kLongestAddedToken = 1024;
constexpr std::size_t kMostAddedBytes = std::size_t{4} << 20;

struct Description {
  AddedToken token;
  bool special = true;
  bool normalized = false;
  std::string file;
};

Description read_description(const JsonFields& fields) {
  const bool special = fields.get_or("special", false);
  return {.token = {.content = fields.get<std::string>("content"),
                    .single_word = fields.get_or("single_word", false),
                    .lstrip = fields.get_or("lstrip", false),
                    .rstrip = fields.get_or("rstrip", false)},
          .special = special,
          .normalized = fields.get_or("normalized", !special),
          .file = fields.where()};
}

/// A special token is given by its text, or as an object with a "content".
Description read_special(const Json& value, const JsonFields& file) {
  if (value.is_string()) return {.token = {.content = value.get<std::string>()}, .file = file.where()};
  Description description = read_description(JsonFields(value, file.where()));
  description.special = true;
  return description;
}

/// Of several ids the first counts. An id that names no token is none: small models often keep GPT-2's default.
std::optional<TokenId> numbered_token(const JsonFields& fields, const std::string& key, const Vocabulary& vocabulary) {
  const Json* value = fields.find(key);
  if (value == nullptr) return std::nullopt;
  const Json& id = value->is_array() && !value->empty() ? value->front() : *value;
  if (!id.is_number_integer()) fields.reject(key, fmt::format("must be a token's id, not {}", describe(*value)));
  if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= static_cast<std::uint64_t>(vocabulary.id_limit()))
    return std::nullopt;
  return id.get<TokenId>();
}

class Reader {
 public:
  Reader(const TokenSources& sources, Pipeline& pipeline)
      : sources_(sources), pipeline_(pipeline), has_decoder_(sources.config.find("added_tokens_decoder") != nullptr) {}

  void read() {
    find_named_tokens();
    read_numbered_tokens();
    for (const std::string_view name : kStandardNames) add_named_token(std::string(name));
    for (const auto& [name, source] : named_) add_named_token(name);
    for (const Description& extra : extras_) add_if_new(extra);
    pipeline_.first_new_id = static_cast<TokenId>(pipeline_.vocabulary.id_limit());
    for (const std::string& content : sources_.additional) add_special(content);
    for (const auto& [content, description] : added_) install(description);
    std::ranges::sort(pipeline_.listed_tokens, {}, &ListedToken::id);
    pipeline_.bos_id = id_of("bos_token");
    pipeline_.eos_id = id_of("eos_token");
  }

 private:
  /// A tokenizer_config.json that lists the added tokens has taken over from the two older files.
  void find_named_tokens() {
    for (const JsonFields* file : has_decoder_ ? std::array{&sources_.config, &sources_.special_tokens}
                                               : std::array{&sources_.special_tokens, &sources_.config}) {
      for (const auto& [key, value] : file->json().get_ref<const Json::object_t&>()) {
        if (key.ends_with("_token") && (value.is_string() || value.is_object())) named_.emplace(key, file);
        if ((key == "additional_special_tokens" || key == "extra_special_tokens") && value.is_structured())
          for (const Json& token : value) extras_.push_back(read_special(token, *file));
      }
    }
    for (const auto& [key, value] : sources_.defaults.json().get_ref<const Json::object_t&>())
      if (!sources_.config.json().contains(key) && pipeline_.vocabulary.find(value.get<std::string>()))
        named_.emplace(key, &sources_.defaults);
  }

  Description named(const std::string& name) const {
    const JsonFields& file = *named_.at(name);
    return read_special(*file.find(name), file);
  }

  void read_numbered_tokens() {
    if (sources_.tokenizer_json.find("added_tokens") != nullptr)
      for (const Json& entry : sources_.tokenizer_json.array("added_tokens"))
        add(read_description(JsonFields(entry, sources_.tokenizer_json.where())));
    has_decoder_ ? read_decoder() : read_added_tokens_file();
  }

  void read_decoder() {
    const JsonFields decoder = sources_.config.object("added_tokens_decoder");
    std::map<std::int64_t, Description> by_id;
    for (const auto& [key, value] : decoder.json().get_ref<const Json::object_t&>()) {
      const std::optional<std::int64_t> id = ascii::parse_count(key);
      if (!id) decoder.reject(key, "is not a token's id");
      by_id[*id] = read_description(decoder.object(key));
    }
    for (const auto& [id, description] : by_id) add(description);
  }

  void read_added_tokens_file() {
    std::set<std::string> specials;
    for (const auto& [name, source] : named_) specials.insert(named(name).token.content);
    for (const Description& extra : extras_) specials.insert(extra.token.content);
    std::map<TokenId, std::string> by_id;
    for (const auto& [content, id] : sources_.added_tokens.json().get_ref<const Json::object_t&>())
      by_id[read_id(id, sources_.added_tokens, content)] = content;
    for (const auto& [id, content] : by_id) {
      const bool special = specials.contains(content);
      add_if_new({.token = {.content = content},
                  .special = special,
                  .normalized = !special,
                  .file = sources_.added_tokens.where()});
    }
  }

  void add_named_token(const std::string& name) {
    if (!named_.contains(name)) return;
    const Description description = named(name);
    const std::string& content = description.token.content;
    if (content.empty()) return;
    // transformers would invent an id, which the model has never seen and training would put in every example.
    if ((name == "bos_token" || name == "eos_token") && !pipeline_.vocabulary.find(content))
      named_.at(name)->reject(name, fmt::format("is {}, which is not in the vocabulary", describe(content)));
    add_if_new(description);
    pipeline_.named_tokens[name] = content;
  }

  /// Like Hugging Face, this numbers new tokens in order after the vocabulary, whatever ids the files give them.
  void add(Description description) {
    const std::string content = description.token.content;
    if (content.empty()) return;
    if (content.size() > kLongestAddedToken)
      fail<InputError>("{}: the added token {} has more than {} bytes", description.file, describe(content),
                       kLongestAddedToken);
    if (!added_.contains(content)) added_bytes_ += content.size();
    if (added_bytes_ > kMostAddedBytes)
      fail<InputError>("{}: the added tokens have more than {} bytes together", description.file, kMostAddedBytes);
    Vocabulary& vocabulary = pipeline_.vocabulary;
    if (!vocabulary.find(content)) vocabulary.add(content, static_cast<TokenId>(vocabulary.size()), content);
    description.token.id = *vocabulary.find(content);
    added_.insert_or_assign(content, std::move(description));
  }

  void add_if_new(const Description& description) {
    if (!added_.contains(description.token.content)) add(description);
  }

  void add_special(const std::string& content) {
    constexpr const char* kKey = "additional_special_tokens";
    const Vocabulary& vocabulary = pipeline_.vocabulary;
    if (content.empty() || valid_utf8_prefix(content) < content.size())
      fail<InputError>("{}: a token must be UTF-8 text that is not empty", kKey);
    if (!vocabulary.find(content) && vocabulary.size() != vocabulary.id_limit())
      fail<InputError>(
          "{}: cannot add {}: the tokenizer's ids have gaps, so transformers would give it one that is taken", kKey,
          describe(content));
    add_if_new({.token = {.content = content}, .file = kKey});
    added_.at(content).special = true;
  }

  void install(Description description) {
    AddedToken& token = description.token;
    pipeline_.listed_tokens.push_back({.id = token.id,
                                       .content = token.content,
                                       .single_word = token.single_word,
                                       .lstrip = token.lstrip,
                                       .rstrip = token.rstrip,
                                       .normalized = description.normalized,
                                       .special = description.special});
    if (description.special) pipeline_.special_ids.insert(token.id);
    if (description.normalized && pipeline_.normalizer == Normalizer::MarkSpacesAndPrefix)
      pipeline_.spaced_ids.insert(token.id);
    if (description.normalized) token.content = normalize(pipeline_.normalizer, token.content);
    (description.normalized ? pipeline_.normalized_tokens : pipeline_.raw_tokens).add(std::move(token));
  }

  /// Where the tokenizer's files name none, the model's id decides.
  std::optional<TokenId> id_of(const std::string& name) {
    if (const auto found = pipeline_.named_tokens.find(name); found != pipeline_.named_tokens.end())
      return pipeline_.vocabulary.find(found->second);
    const std::optional<TokenId> id = numbered_token(sources_.model, name + "_id", pipeline_.vocabulary);
    if (id && !sources_.config.json().contains(name)) pipeline_.named_tokens[name] = pipeline_.vocabulary.bytes_of(*id);
    return id;
  }

  const TokenSources& sources_;
  Pipeline& pipeline_;
  bool has_decoder_;
  std::map<std::string, const JsonFields*> named_;  ///< The file that has each.
  std::vector<Description> extras_;
  std::map<std::string, Description> added_;
  std::size_t added_bytes_ = 0;
};

}  // namespace

void read_special_tokens(const TokenSources& sources, Pipeline& pipeline) { Reader(sources, pipeline).read(); }

}  // namespace fp8train::text
