#include "hub/gguf/vocabulary.hpp"

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "hub/gguf/prompting.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace fp8train::gguf {
namespace {

/// llama.cpp prints a UserDefined token, and not a Control token. It finds both in a text as they stand.
enum TokenType : std::uint8_t { Normal = 1, Control = 3, UserDefined = 4, Unused = 5, Byte = 6 };

/// llama.cpp does not read patterns from a file. It has its own, by name.
struct KnownSplit {
  std::string_view name;
  std::array<std::string_view, 2> patterns;
  bool ignore_merges = false;
};

constexpr std::string_view kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr KnownSplit kKnownSplits[] = {{"gpt-2", {text::kGpt2Pattern}},
                                       {"smollm", {text::kDigitPattern, text::kGpt2Pattern}},
                                       {"llama-bpe", {text::kLlama3Pattern}, true},
                                       {"dbrx", {text::kLlama3Pattern}},
                                       {"qwen2", {text::kQwen2Pattern}},
                                       {"qwen35", {text::kQwen35Pattern}},
                                       {"gpt-4o", {text::kO200kPattern}},
                                       {"tekken", {kTekkenPattern}, true}};

// llama.cpp takes tokens of these names for control tokens, with a complaint if the file says otherwise.

/// It also ends a reply at each of them.
constexpr std::string_view kStopNames[] = {"<|eot_id|>",
                                           "<|eom_id|>",
                                           "<|im_end|>",
                                           "<|end|>",
                                           "<|return|>",
                                           "<|call|>",
                                           "<|calls|>",
                                           "<|flush|>",
                                           "<end_of_turn>",
                                           "<turn|>",
                                           "<|tool_response>",
                                           "<|endoftext|>",
                                           "<|end_of_text|>",
                                           "<end_of_utterance>",
                                           "</s>",
                                           "<eos>",
                                           "[EOS]",
                                           "<EOT>",
                                           "_<EOT>",
                                           "[EOT]",
                                           "[e~[",
                                           "<｜end▁of▁sentence｜>",
                                           "<|fim_pad|>",
                                           "<fim-pad>",
                                           "<fim_pad>",
                                           "<PAD>",
                                           "[PAD]",
                                           "<|fim_repo|>",
                                           "<fim-repo>",
                                           "<|repo_name|>",
                                           "<reponame>",
                                           "<REPO>",
                                           "<|file_sep|>"};
constexpr std::string_view kInfillNames[] = {
    "<|fim_prefix|>", "<fim-prefix>",    "<fim_prefix>",   "<|code_prefix|>", "<|prefix|>",     "<PRE>",
    "▁<PRE>",         "<｜fim▁begin｜>", "<|fim_suffix|>", "<fim-suffix>",    "<fim_suffix>",   "<|code_suffix|>",
    "<|suffix|>",     "<SUF>",           "▁<SUF>",         "<｜fim▁hole｜>",  "<|fim_middle|>", "<fim-middle>",
    "<fim_middle>",   "<|code_middle|>", "<|middle|>",     "<MID>",           "▁<MID>",         "<｜fim▁end｜>"};

bool is_control_name(std::string_view token) {
  return std::ranges::count(kStopNames, token) > 0 || std::ranges::count(kInfillNames, token) > 0;
}

class VocabularyDescriber {
 public:
  VocabularyDescriber(ModelConfig config, const std::filesystem::path& folder, const Warn& warn)
      : config_(std::move(config)),
        folder_(folder),
        warn_(warn),
        tokenizer_(folder),
        pipeline_(tokenizer_.impl()),
        format_(read_prompt_format(ModelFiles(folder.string(), {}))),
        chat_(read_chat_prompting(folder, tokenizer_, format_)),
        spellings_(pipeline_.vocabulary.spellings()),
        added_(pipeline_.raw_tokens.tokens()) {
    std::ranges::copy(pipeline_.normalized_tokens.tokens(), std::back_inserter(added_));
    add_generation_eos(read_file(folder / kGenerationConfigFile), std::string(kGenerationConfigFile), config_);
  }

  Metadata describe() {
    const std::vector<TokenId> stops = stop_tokens();
    describe_stops(stops);
    describe_start();
    describe_tokens(stops);
    check_new_tokens(stops);
    pipeline_.alphabet.by_character() ? describe_characters() : describe_bytes();
    describe_stripping();
    if (format_.plain) describe_plain_prompts();
    if (chat_) keys_["tokenizer.chat_template"] = chat_->source;
    if (chat_ && chat_->tool_source) keys_["tokenizer.chat_template.tool_use"] = *chat_->tool_source;
    return std::move(keys_);
  }

 private:
  void set(std::string_view key, Value value) { keys_[fmt::format("tokenizer.ggml.{}", key)] = std::move(value); }

  void require(bool condition, std::string_view feature) const {
    if (!condition)
      fail<InputError>("{}: GGUF is not supported for a tokenizer with {}; export a folder", config_.file, feature);
  }

  /// A tokenizer may have more tokens than the model has rows.
  bool is_in_model(TokenId id) const { return id < config_.vocab_size; }

  /// Those of generation here. The tokenizer's EOS comes first, since a template writes that one.
  std::vector<TokenId> stop_tokens() const {
    std::vector<TokenId> stops;
    const auto add = [&](std::optional<TokenId> id) {
      if (id && is_in_model(*id) && std::ranges::count(stops, *id) == 0) stops.push_back(*id);
    };
    add(tokenizer_.eos_id());
    if (chat_) add(chat_->end_of_turn);
    std::ranges::for_each(config_.eos_token_ids, add);
    require(!stops.empty(), "no eos_token");
    return stops;
  }

  void describe_stops(const std::vector<TokenId>& stops) {
    // llama.cpp stops at all of these, and has no list.
    constexpr std::array kRoles = {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"};
    require(stops.size() <= kRoles.size(), fmt::format("more than {} stop tokens", kRoles.size()));
    for (std::size_t i = 0; i < stops.size(); ++i)
      set(fmt::format("{}_token_id", kRoles[i]), static_cast<std::uint32_t>(stops[i]));
    set("eos_token_ids", stops);  // For Ollama.
  }

  bool prompt_starts_with_bos() const {
    return chat_ ? chat_->first_token == tokenizer_.bos_id() : !pipeline_.prefix.empty();
  }

  /// Here a chat has a BOS only if its template writes one. If llama.cpp is to add one, it drops the template's.
  void describe_start() {
    const std::optional<TokenId> bos = tokenizer_.bos_id();
    const std::vector<TokenId>& prefix = pipeline_.prefix;
    require(prefix.empty() || (prefix.size() == 1 && prefix.front() == bos), "other tokens than BOS before a text");
    if (bos && is_in_model(*bos)) set("bos_token_id", static_cast<std::uint32_t>(*bos));
    set("add_bos_token", !prefix.empty() && prompt_starts_with_bos());
    set("add_eos_token", false);  // A prompt goes on.
  }

  /// An added token is printed, as it is here, unless it only frames a text.
  TokenType type_of_added(TokenId id, const std::vector<TokenId>& stops) const {
    const std::string& spelling = spellings_[id];
    const auto is_it = [&](const auto& named) { return named.second == spelling; };
    if (std::ranges::count(stops, id) > 0 || std::ranges::any_of(pipeline_.named_tokens, is_it) ||
        is_control_name(spelling))
      return Control;
    // Such as Gemma's runs of spaces, to which merges lead. As an added token it would print its markers.
    const bool holds_spaces =
        pipeline_.alphabet.by_character() && spelling.find(text::kSpaceMarker) != std::string::npos;
    return holds_spaces && !tokenizer_.is_special(id) ? Normal : UserDefined;
  }

  void describe_tokens(const std::vector<TokenId>& stops) {
    std::vector<std::string> tokens = spellings_;
    std::vector<std::int32_t> types(tokens.size(), Normal);
    for (const TokenId id : pipeline_.alphabet.bytes)
      if (id != text::kNoToken && pipeline_.alphabet.by_character()) types[id] = Byte;
    for (const text::AddedToken& token : added_)
      if (types[token.id] != Byte) types[token.id] = type_of_added(token.id, stops);
    tokens.resize(config_.vocab_size);
    types.resize(config_.vocab_size);
    for (std::size_t id = 0; id < tokens.size(); ++id) {
      if (!tokens[id].empty()) continue;
      tokens[id] = fmt::format("[PAD{}]", id);
      types[id] = Unused;
    }
    set("tokens", std::move(tokens));
    set("token_type", std::move(types));
  }

  /// Only of those that a run added. Published tokenizers have many such names, and mean what llama.cpp does by them.
  void check_new_tokens(const std::vector<TokenId>& stops) const {
    const std::filesystem::path file = folder_ / kTokenizerConfigFile;
    if (!is_file(file)) return;
    const Json asked_for = read_json(file).value(kNewTokensKey, Json::array());
    for (const text::AddedToken& token : added_) {
      const Json name = token.content;
      if (!is_control_name(token.content) || std::ranges::count(stops, token.id) > 0 ||
          std::find(asked_for.begin(), asked_for.end(), name) == asked_for.end())
        continue;
      warn_(fmt::format(
          "llama.cpp will {} the new token {} because of its name, and generate does not; if the model is to write it, "
          "train with another name in additional_special_tokens",
          std::ranges::count(kStopNames, token.content) > 0 ? "end a reply at" : "hide", fp8train::describe(name)));
    }
  }

  void describe_plain_prompts() {
    keys_["tokenizer.chat_template"] = std::string(kPlainTemplate);
    if (ChatTemplate::find(folder_, tokenizer_))
      warn_(fmt::format(
          "the model was trained on plain prompts, so a template that adds nothing replaces its chat template; to keep "
          "that, delete fp8train_plain_prompts from the model's {} and export again",
          kGenerationConfigFile));
  }

  std::vector<text::Merge> merges() const {
    std::vector<text::Merge> list = pipeline_.bpe.merges();
    std::erase_if(list, [&](const text::Merge& merge) { return !is_in_model(merge.merged); });
    return list;
  }

  void describe_merges() {
    std::vector<std::string> pairs;
    for (const text::Merge& merge : merges()) pairs.push_back(spellings_[merge.left] + " " + spellings_[merge.right]);
    set("merges", std::move(pairs));
  }

  void describe_bytes() {
    const text::PreTokenizer& steps = pipeline_.pre_tokenizer;
    require(!steps.add_prefix_space, "add_prefix_space");
    std::vector<text::Split> splits = steps.splits;
    if (steps.words) splits.push_back(*steps.words);
    std::array<std::string_view, 2> patterns;
    require(!splits.empty() && splits.size() <= patterns.size(), fmt::format("{} steps that split", splits.size()));
    for (std::size_t i = 0; i < splits.size(); ++i) {
      using Behavior = text::Split::Behavior;
      // The patterns for words leave no text between their matches, so removing that changes nothing.
      const bool keeps_words = splits[i].behavior == Behavior::Removed && splits[i].invert && splits.size() == 1;
      require(splits[i].behavior == Behavior::Isolated || keeps_words, "a Split whose behavior is not Isolated");
      patterns[i] = splits[i].pattern.source();
    }
    const auto* known = std::ranges::find_if(kKnownSplits, [&](const KnownSplit& split) {
      return split.patterns == patterns && split.ignore_merges == pipeline_.ignore_merges;
    });
    require(known != std::end(kKnownSplits),
            fmt::format("the pattern '{}' and ignore_merges {}", patterns.front(), pipeline_.ignore_merges));
    set("model", std::string("gpt2"));
    set("pre", std::string(known->name));
    describe_merges();
  }

  /// llama.cpp puts a space both before a text and after each added token, or else nowhere.
  bool describe_space_prefix() {
    using Prepend = text::Metaspace::Prepend;
    const std::optional<text::Metaspace>& metaspace = pipeline_.pre_tokenizer.metaspace;
    bool adds = pipeline_.normalizer == text::Normalizer::MarkSpacesAndPrefix ||
                (metaspace && metaspace->prepend != Prepend::Never);
    if (chat_ && metaspace && metaspace->prepend == Prepend::First) {
      adds = false;  // The template can write the one space, if it starts with text.
      if (std::ranges::count(added_, chat_->first_token, &text::AddedToken::id) == 0)
        chat_->source.insert(0, "{{- ' ' -}}\n");
    }
    set("add_space_prefix", adds);
    return adds;
  }

  void describe_characters() {
    const std::optional<text::Metaspace>& metaspace = pipeline_.pre_tokenizer.metaspace;
    require(pipeline_.alphabet.bytes.back() != text::kNoToken, "no byte_fallback");
    require(!pipeline_.ignore_merges, "byte_fallback and ignore_merges");
    require(!metaspace || !metaspace->split, "a Metaspace that splits");
    const bool adds_space = describe_space_prefix();
    // This kind, which readers expect of the family, always adds BOS.
    const bool is_gemma4 = config_.model_type.starts_with("gemma4") && !adds_space && prompt_starts_with_bos();
    set("model", std::string(is_gemma4 ? "gemma4" : "llama"));
    if (is_gemma4) describe_merges();

    // SentencePiece joins the pair whose result has the highest score, so a token's score is minus its first rank.
    const std::vector<text::Merge> list = merges();
    std::vector<float> scores(config_.vocab_size, -static_cast<float>(list.size()));
    for (std::size_t rank = list.size(); rank-- > 0;) scores[list[rank].merged] = -static_cast<float>(rank);
    set("scores", std::move(scores));
  }

  /// GGUF has no flags for it. llama.cpp strips the white space after added tokens if the model is called Phi-3, and
  /// then needs these tokens. So no other model gets a name.
  void describe_stripping() {
    constexpr std::array kPhi3Tokens = {"<unk>", "<s>", "</s>", "<|endoftext|>"};
    const auto strips = [](const text::AddedToken& token) { return token.lstrip || token.rstrip; };
    const auto has = [&](const char* token) { return pipeline_.vocabulary.find(token).has_value(); };
    const auto stripping = std::ranges::find_if(added_, strips);
    if (stripping == added_.end()) return;
    if (config_.model_type == "phi3" && std::ranges::all_of(kPhi3Tokens, has)) {
      keys_["general.name"] = std::string("Phi-3");
    } else {
      warn_(fmt::format("llama.cpp will keep the white space beside tokens such as {}, which this tokenizer drops",
                        fp8train::describe(Json(stripping->content))));
    }
  }

  ModelConfig config_;
  std::filesystem::path folder_;
  const Warn& warn_;
  Tokenizer tokenizer_;
  const text::Pipeline& pipeline_;
  PromptFormat format_;
  std::optional<ChatPrompting> chat_;
  std::vector<std::string> spellings_;
  std::vector<text::AddedToken> added_;
  Metadata keys_;
};

}  // namespace

Metadata describe_vocabulary(const ModelConfig& config, const std::filesystem::path& folder, const Warn& warn) {
  return VocabularyDescriber(config, folder, warn).describe();
}

}  // namespace fp8train::gguf
