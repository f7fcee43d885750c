#include "text/tokenizer/tokenizer.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "text/tokenizer/loader.hpp"
#include "text/unicode.hpp"

namespace fp8train {
namespace {

void check_utf8(std::string_view text) {
  if (const std::size_t valid = text::valid_utf8_prefix(text); valid < text.size()) {
    fail<InputError>("the text is not valid UTF-8 at byte {}", valid + 1);
  }
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder, const std::vector<std::string>& additional_special_tokens)
    : pipeline_(std::make_shared<text::Pipeline>(text::read_tokenizer_folder(folder, additional_special_tokens))) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  check_utf8(text);
  std::vector<TokenId> ids;
  if (options.add_special_tokens) ids = pipeline_->prefix;
  pipeline_->encode(text, text::Start::Text, ids);
  if (options.add_special_tokens) ids.insert(ids.end(), pipeline_->suffix.begin(), pipeline_->suffix.end());
  return ids;
}

std::vector<TokenId> encode_start(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<TokenId> ids = tokenizer.encode(text, {.add_special_tokens = false});
  const std::vector<TokenId>& prefix = tokenizer.impl().prefix;
  if (std::ranges::mismatch(prefix, ids).in1 != prefix.end()) ids.insert(ids.begin(), prefix.begin(), prefix.end());
  return ids;
}

std::vector<TokenId> encode_continuation(const Tokenizer& tokenizer, std::string_view text) {
  check_utf8(text);
  std::vector<TokenId> ids;
  tokenizer.impl().encode(text, text::Start::WithinText, ids);
  return ids;
}

LocatedTokens locate_tokens(const Tokenizer& tokenizer, std::string_view text) {
  check_utf8(text);
  LocatedTokens tokens;
  tokenizer.impl().encode(text, text::Start::Text, tokens.ids, &tokens.ranges);
  return tokens;
}

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  StreamDecoder decoder(*this, /*starts_text=*/true);
  std::string text;
  for (const TokenId id : ids) text += decoder.push(id);
  return text + decoder.finish();
}

std::string_view Tokenizer::bytes_of(TokenId id) const { return pipeline_->vocabulary.bytes_of(id); }
std::int64_t Tokenizer::vocab_size() const { return pipeline_->vocabulary.id_limit(); }
std::optional<TokenId> Tokenizer::bos_id() const { return pipeline_->bos_id; }
std::optional<TokenId> Tokenizer::eos_id() const { return pipeline_->eos_id; }
bool Tokenizer::is_special(TokenId id) const { return id == eos_id() || pipeline_->special_ids.contains(id); }

const std::map<std::string, std::string>& named_tokens(const Tokenizer& tokenizer) {
  return tokenizer.impl().named_tokens;
}

const std::vector<ListedToken>& added_tokens(const Tokenizer& tokenizer) { return tokenizer.impl().listed_tokens; }

TokenId first_new_id(const Tokenizer& tokenizer) { return tokenizer.impl().first_new_id; }

std::string StreamDecoder::push(TokenId id) {
  const text::Pipeline& pipeline = tokenizer_.impl();
  if (pipeline.spaced_ids.contains(id)) pending_ += ' ';
  pending_ += tokenizer_.bytes_of(id);
  if (at_start_ && !pending_.empty()) {
    at_start_ = false;
    const text::FirstSpaces rule = pipeline.first_spaces;
    if (rule == text::FirstSpaces::DropAll) std::erase(pending_, ' ');
    if (rule == text::FirstSpaces::DropLeading && pending_.starts_with(' ')) pending_.erase(0, 1);
  }
  const std::size_t ready = pending_.size() - text::incomplete_utf8_suffix(pending_);
  std::string output = text::replace_invalid_utf8(std::string_view(pending_).substr(0, ready));
  pending_.erase(0, ready);
  return output;
}

std::string StreamDecoder::finish() { return text::replace_invalid_utf8(std::exchange(pending_, {})); }

}  // namespace fp8train
