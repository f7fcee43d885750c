// Reading tokenizer.json, or the older vocab.json and merges.txt.
#include <algorithm>
#include <bitset>
#include <string>

#include "core/check.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/loader.hpp"
#include "text/unicode.hpp"

namespace fp8train::text {
namespace {

// ---- The BPE model

/// Far above any published vocabulary. It bounds the memory that a damaged file can ask for.
constexpr std::int64_t kMaxTokenId = (1 << 22) - 1;

/// What the symbols of a vocabulary stand for.
enum class Spelling { Bytes, Characters };

[[noreturn]] void refuse(const JsonFields& fields, std::string_view key) {
  const Json* value = fields.find(key);
  fields.reject(key, fmt::format("is {}, which is not supported", value ? describe(*value) : "null"));
}

using Halves = std::pair<std::string, std::string>;

std::string markers_to_spaces(std::string_view spelling) {
  std::string bytes;
  for (std::size_t at = 0; (at = spelling.find(kSpaceMarker)) != std::string_view::npos;) {
    bytes.append(spelling.substr(0, at)).push_back(' ');
    spelling.remove_prefix(at + kSpaceMarker.size());
  }
  return bytes.append(spelling);
}

void read_vocabulary(const JsonFields& entries, Spelling kind, Pipeline& pipeline) {
  for (const auto& [spelling, number] : entries.json().get_ref<const Json::object_t&>()) {
    const TokenId id = read_id(number, entries, spelling);
    if (kind == Spelling::Bytes) {
      const std::optional<std::string> bytes = read_spelling(spelling);
      pipeline.vocabulary.add(spelling, id, bytes.value_or(spelling));
      if (bytes && bytes->size() == 1) pipeline.alphabet.bytes[static_cast<unsigned char>(bytes->front())] = id;
    } else {
      pipeline.vocabulary.add(spelling, id, markers_to_spaces(spelling));
      if (const Character first = first_character(spelling); first.size > 0 && first.size == spelling.size())
        pipeline.alphabet.characters[first.code] = id;
    }
  }
}

/// What becomes of a character that has no token: its bytes, the unknown token, or else nothing.
void read_fallback(const JsonFields& model, Pipeline& pipeline) {
  const auto id_of = [&](std::string_view key, const std::string& spelling) {
    if (const auto id = pipeline.vocabulary.find(spelling)) return *id;
    model.reject(key, fmt::format("lacks its token {} in the vocabulary", describe(spelling)));
  };
  id_of("vocab", std::string(kSpaceMarker));
  Alphabet& alphabet = pipeline.alphabet;
  if (model.get_or("byte_fallback", false)) {
    for (std::size_t byte = 0; byte < alphabet.bytes.size(); ++byte) {
      const std::string spelling = fmt::format("<0x{:02X}>", byte);
      const std::string itself(1, static_cast<char>(byte));
      // A byte that is a token by itself never falls back, so some vocabularies have no <0x09> beside their tab.
      if (pipeline.vocabulary.find(itself) && !pipeline.vocabulary.find(spelling)) continue;
      alphabet.bytes[byte] = id_of("byte_fallback", spelling);
      pipeline.vocabulary.add(spelling, alphabet.bytes[byte], itself);
    }
  } else if (const auto unknown = model.optional<std::string>("unk_token")) {
    alphabet.unknown = id_of("unk_token", *unknown);
    alphabet.fuse_unknown = model.get_or("fuse_unk", false);
  }
}

/// A merge is written "a b" or ["a", "b"].
std::optional<Halves> halves_of(const Json& merge) {
  if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string())
    return Halves(merge[0].get<std::string>(), merge[1].get<std::string>());
  if (!merge.is_string()) return std::nullopt;
  const auto& text = merge.get_ref<const std::string&>();
  const std::size_t space = text.find(' ');
  if (space == std::string::npos) return std::nullopt;
  return Halves(text.substr(0, space), text.substr(space + 1));
}

Merge read_merge(const Json& merge, const std::string& file, const Vocabulary& vocabulary) {
  const auto halves = halves_of(merge);
  if (!halves) fail<InputError>("{}: the merge {} is not two tokens", file, describe(merge));
  const auto id_of = [&](const std::string& spelling) {
    if (const auto id = vocabulary.find(spelling)) return *id;
    fail<InputError>("{}: it has the merge {}, but the vocabulary lacks {}", file, describe(merge), describe(spelling));
  };
  const auto& [left, right] = *halves;
  return {.left = id_of(left), .right = id_of(right), .merged = id_of(left + right)};
}

/// The bytes that no merge joins to a space marker after them. With SentencePiece's defaults that is all but the
/// marker's own; Gemma has one token that spans two words.
std::bitset<256> find_word_ends(const Pipeline& pipeline, std::span<const Merge> merges) {
  const bool drops_nothing = pipeline.alphabet.bytes[0] != kNoToken || pipeline.alphabet.unknown != kNoToken;
  if (!drops_nothing || pipeline.ignore_merges) return {};
  auto ends = std::bitset<256>().set();
  for (const Merge& merge : merges) {
    const std::string_view left = pipeline.vocabulary.bytes_of(merge.left);
    if (left.empty() || !pipeline.vocabulary.bytes_of(merge.right).starts_with(' ')) continue;
    if (pipeline.alphabet.unknown != kNoToken && !left.ends_with(' ')) return {};  // It may end in any character.
    ends.reset(static_cast<unsigned char>(left.back()));
  }
  return ends;
}

void read_bpe_model(const JsonFields& model, Spelling spelling, Pipeline& pipeline) {
  require_value(model, "dropout", 0);
  require_value(model, "continuing_subword_prefix", "");
  require_value(model, "end_of_word_suffix", "");
  pipeline.ignore_merges = model.get_or("ignore_merges", false);

  read_vocabulary(model.object("vocab"), spelling, pipeline);
  if (spelling == Spelling::Characters) {
    read_fallback(model, pipeline);
  } else {
    require_value(model, "byte_fallback", false);
    // With a token for every byte, it is never used.
    if (std::ranges::count(pipeline.alphabet.bytes, kNoToken) > 0) require_value(model, "unk_token", nullptr);
  }

  std::vector<Merge> merges;
  for (const Json& merge : model.array("merges"))
    merges.push_back(read_merge(merge, model.where(), pipeline.vocabulary));
  pipeline.bpe = Bpe(merges);
  if (spelling == Spelling::Characters) pipeline.pre_tokenizer.word_ends = find_word_ends(pipeline, merges);
}

// ---- The stages around the model

/// Each Split step runs inside the one before it.
constexpr std::size_t kMostStepsOfStage = 32;
constexpr std::size_t kMostTokensAround = 64;

/// One step of a stage, such as the normalizer.
struct Step {
  JsonFields fields;
  std::string_view stage;
  std::string type;

  [[noreturn]] void refuse(std::string_view supported) const {
    fail<InputError>("{}: the {} '{}' is not supported; fp8train has {}", fields.where(), stage, type, supported);
  }
};

/// The steps of a stage, with every Sequence replaced by the steps under its `list_key`.
std::vector<Step> steps_of(const JsonFields& root, std::string_view stage, std::string_view list_key) {
  std::vector<Step> steps;
  const std::function<void(const JsonFields&)> visit = [&](const JsonFields& fields) {
    if (steps.size() == kMostStepsOfStage) root.reject(stage, fmt::format("has more than {} steps", kMostStepsOfStage));
    auto type = fields.get<std::string>("type");
    if (type != "Sequence") return steps.push_back({.fields = fields, .stage = stage, .type = std::move(type)});
    for (const Json& step : fields.array(list_key)) visit(JsonFields(step, root.where()));
  };
  if (root.find(stage) != nullptr) visit(root.object(stage));
  return steps;
}

/// Refuses a Replace step that does anything else.
void require_replacement(const JsonFields& step, std::string_view from, std::string_view to) {
  require_value(step, "pattern", {{"String", from}});
  require_value(step, "content", to);
}

Normalizer read_normalizer(const JsonFields& root) {
  const std::vector<Step> steps = steps_of(root, "normalizer", "normalizers");
  Normalizer result = Normalizer::None;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (step.type == "NFC" && (i == 0 || result == Normalizer::Nfc)) {
      result = Normalizer::Nfc;
    } else if (step.type == "Prepend" && i == 0 && steps.size() > 1) {
      require_value(step.fields, "prepend", kSpaceMarker);
      result = Normalizer::MarkSpacesAndPrefix;
    } else if (step.type == "Replace" && result != Normalizer::Nfc) {
      require_replacement(step.fields, " ", kSpaceMarker);
      if (i == 0) result = Normalizer::MarkSpaces;
    } else {
      step.refuse("NFC alone, or Replace after an optional Prepend");
    }
  }
  return result;
}

Metaspace read_metaspace(const JsonFields& step) {
  using Prepend = Metaspace::Prepend;
  require_value(step, "replacement", kSpaceMarker);
  const auto scheme =
      step.get_or<std::string>("prepend_scheme", step.get_or("add_prefix_space", true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never") refuse(step, "prepend_scheme");
  return {.prepend = scheme == "always"  ? Prepend::Always
                     : scheme == "first" ? Prepend::First
                                         : Prepend::Never,
          .split = step.get_or("split", true)};
}

Split::Behavior read_behavior(const JsonFields& step) {
  using enum Split::Behavior;
  constexpr std::pair<std::string_view, Split::Behavior> kBehaviors[] = {{"Isolated", Isolated},
                                                                         {"Removed", Removed},
                                                                         {"MergedWithPrevious", MergedWithPrevious},
                                                                         {"MergedWithNext", MergedWithNext},
                                                                         {"Contiguous", Contiguous}};
  const auto wanted = step.get_or<std::string>("behavior", "Isolated");
  for (const auto& [name, behavior] : kBehaviors)
    if (name == wanted) return behavior;
  refuse(step, "behavior");
}

Regex read_pattern(const JsonFields& pattern) {
  const auto literal = pattern.optional<std::string>("String");
  const std::string source = literal ? literal_pattern(*literal) : pattern.get<std::string>("Regex");
  try {
    return Regex(source);
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", pattern.where(), error.what());
  }
}

Split read_split(const JsonFields& step) {
  return {read_pattern(step.object("pattern")), read_behavior(step), step.get_or("invert", false)};
}

/// Gemma has this step, which finds nothing once the normalizer has replaced the spaces.
bool splits_at_spaces(const Step& step) {
  return step.type == "Split" && step.fields.object("pattern").optional<std::string>("String") == " " &&
         !step.fields.get_or("invert", false);
}

/// Returns the kind of vocabulary that the words are meant for.
Spelling read_pre_tokenizer(const JsonFields& root, Pipeline& pipeline) {
  PreTokenizer& result = pipeline.pre_tokenizer;
  const std::vector<Step> steps = steps_of(root, "pre_tokenizer", "pretokenizers");
  const bool marks_spaces = pipeline.normalizer != Normalizer::None && pipeline.normalizer != Normalizer::Nfc;
  if (marks_spaces && std::ranges::all_of(steps, splits_at_spaces)) return Spelling::Characters;
  for (const Step& step : steps) {
    if (step.type == "Metaspace" && steps.size() == 1) {
      result.metaspace = read_metaspace(step.fields);
      return Spelling::Characters;
    }
    if (marks_spaces) step.refuse("only Metaspace or a Split at spaces after a normalizer that replaces spaces");
    if (step.type == "Split") {
      result.splits.push_back(read_split(step.fields));
    } else if (step.type == "Digits") {
      result.splits.push_back({Regex(step.fields.get<bool>("individual_digits") ? kDigitPattern : kDigitsPattern)});
    } else if (step.type == "Punctuation") {
      result.splits.push_back({Regex(kPunctuationPattern), read_behavior(step.fields)});
    } else if (step.type == "ByteLevel" && &step == &steps.back()) {
      result.add_prefix_space = step.fields.get<bool>("add_prefix_space");
      if (step.fields.get_or("use_regex", true)) result.words = Split{Regex(kGpt2Pattern)};
      return Spelling::Bytes;
    } else {
      step.refuse("Metaspace alone, or Split, Digits and Punctuation followed by one ByteLevel");
    }
  }
  root.reject("pre_tokenizer", "is not Metaspace and does not end with ByteLevel, which is not supported");
}

/// The vocabulary already says what each token decodes to. This finds what is different about the first.
FirstSpaces read_decoder(const JsonFields& root, Spelling spelling) {
  FirstSpaces result = FirstSpaces::Keep;
  bool fused = false;
  for (const Step& step : steps_of(root, "decoder", "decoders")) {
    if (spelling == Spelling::Bytes) {
      if (step.type != "ByteLevel") step.refuse("ByteLevel");
    } else if (step.type == "Replace") {
      require_replacement(step.fields, kSpaceMarker, " ");
    } else if (step.type == "Metaspace") {
      if (read_metaspace(step.fields).prepend != Metaspace::Prepend::Never) result = FirstSpaces::DropAll;
    } else if (step.type == "Fuse") {
      fused = true;
    } else if (step.type == "Strip" && fused) {
      require_value(step.fields, "content", " ");
      require_value(step.fields, "start", 1);
      require_value(step.fields, "stop", 0);
      result = FirstSpaces::DropLeading;
    } else if (step.type != "ByteFallback") {
      step.refuse("Metaspace, Replace, ByteFallback, and Strip after Fuse");
    }
  }
  return result;
}

/// Wraps the pipeline's prefix and suffix in those of a TemplateProcessing step.
void read_template(const JsonFields& step, Pipeline& pipeline) {
  std::vector<TokenId> prefix;
  int texts = 0;
  for (const Json& entry : step.array("single")) {
    const JsonFields piece(entry, step.where());
    if (piece.find("Sequence") != nullptr) {
      ++texts;
      continue;
    }
    const JsonFields token = step.object("special_tokens").object(piece.object("SpecialToken").get<std::string>("id"));
    for (const Json& id : token.array("ids"))
      (texts == 0 ? prefix : pipeline.suffix).push_back(read_id(id, token, "ids"));
    if (prefix.size() + pipeline.prefix.size() + pipeline.suffix.size() > kMostTokensAround)
      step.reject("single", fmt::format("puts more than {} tokens around a text", kMostTokensAround));
  }
  if (texts != 1) refuse(step, "single");
  pipeline.prefix.insert(pipeline.prefix.begin(), prefix.begin(), prefix.end());
}

void read_post_processor(const JsonFields& root, Pipeline& pipeline) {
  for (const Step& step : steps_of(root, "post_processor", "processors")) {
    if (step.type == "TemplateProcessing") {
      read_template(step.fields, pipeline);
    } else if (step.type != "ByteLevel") {  // That one changes only character offsets.
      step.refuse("ByteLevel and TemplateProcessing");
    }
  }
}

}  // namespace

void read_bpe_files(const std::filesystem::path& vocab, const std::filesystem::path& merges, Pipeline& pipeline) {
  const Json entries = read_json(vocab);
  read_vocabulary(JsonFields(entries, vocab.string()), Spelling::Bytes, pipeline);

  const std::string name = merges.string();
  const std::string content = read_file(merges, kMaxJsonBytes);
  if (valid_utf8_prefix(content) < content.size()) fail<InputError>("{}: the file is not valid UTF-8", name);
  std::vector<Merge> list;
  for (std::string_view rest = without_bom(content); !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty() && !line.starts_with("#version")) list.push_back(read_merge(line, name, pipeline.vocabulary));
  }
  pipeline.bpe = Bpe(list);
}

TokenId read_id(const Json& id, const JsonFields& fields, std::string_view key) {
  if (!id.is_number_unsigned() || id.get<std::uint64_t>() > kMaxTokenId)
    fields.reject(key, fmt::format("has the id {}; an id is an integer from 0 to {}", describe(id), kMaxTokenId));
  return id.get<TokenId>();
}

void require_value(const JsonFields& fields, std::string_view key, const Json& supported) {
  if (const Json* value = fields.find(key); value != nullptr && *value != supported) refuse(fields, key);
}

// The file's "truncation" and "padding" are left unread: transformers also sets them anew for each call.
Pipeline read_tokenizer_json(const JsonFields& root) {
  const JsonFields model = root.object("model");
  require_value(model, "type", "BPE");

  Pipeline pipeline;
  pipeline.normalizer = read_normalizer(root);
  const Spelling spelling = read_pre_tokenizer(root, pipeline);
  pipeline.first_spaces = read_decoder(root, spelling);
  read_bpe_model(model, spelling, pipeline);
  read_post_processor(root, pipeline);
  return pipeline;
}

}  // namespace fp8train::text
