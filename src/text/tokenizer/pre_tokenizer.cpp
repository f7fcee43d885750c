#include "text/tokenizer/pre_tokenizer.hpp"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "text/tokenizer/bpe.hpp"
#include "text/unicode.hpp"

namespace fp8train::text {
namespace {

std::string_view trim_start(std::string_view text) {
  for (Character c; is_white_space((c = first_character(text)).code);) text.remove_prefix(c.size);
  return text;
}

std::string_view trim_end(std::string_view text) {
  for (Character c; is_white_space((c = last_character(text)).code);) text.remove_suffix(c.size);
  return text;
}

bool touches_word(std::string_view before, std::string_view after) {
  return is_word_character(last_character(before).code) || is_word_character(first_character(after).code);
}

/// The end of the character at `start` and of the marks that follow it.
std::size_t end_of_cluster(std::string_view text, std::size_t start) {
  std::size_t end = start + first_character(text.substr(start)).size;
  for (Character c; is_mark((c = first_character(text.substr(end))).code);) end += c.size;
  return end;
}

/// For each byte of `normalized`, and for its end, the bytes of `original` that it comes from.
std::vector<ByteRange> trace_nfc(std::string_view original, std::string_view normalized) {
  std::vector<ByteRange> sources;
  for (std::size_t start = 0, end = 0; end < original.size();) {
    end = end_of_cluster(original, end);
    const std::string_view before = original.substr(start, end - start);
    const std::string after = to_nfc(before);
    // Some letters, such as Hangul's, combine with the next.
    if (!normalized.substr(sources.size()).starts_with(after)) continue;
    for (std::size_t i = 0; i < after.size(); ++i)
      sources.push_back(before == after ? ByteRange{start + i, start + i + 1} : ByteRange{start, end});
    start = end;
  }
  sources.resize(normalized.size() + 1, {original.size(), original.size()});
  return sources;
}

/// The same for space markers. One that is a prefix comes from no bytes.
std::vector<ByteRange> trace_space_markers(std::string_view original, bool with_prefix) {
  std::vector<ByteRange> sources(with_prefix ? kSpaceMarker.size() : 0);
  for (std::size_t i = 0; i < original.size(); ++i)
    sources.insert(sources.end(), original[i] == ' ' ? kSpaceMarker.size() : 1, {i, i + 1});
  sources.push_back({original.size(), original.size()});
  return sources;
}

/// Whether two neighbouring parts of a text, each a delimiter or not, belong to one piece.
bool joins(Split::Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  if (left_is_delimiter == right_is_delimiter) return behavior == Split::Behavior::Contiguous;
  return behavior == (right_is_delimiter ? Split::Behavior::MergedWithPrevious : Split::Behavior::MergedWithNext);
}

/// `continues` holds until the first word is given, if that must get no space before it.
void split_from(const PreTokenizer& steps, std::size_t first, std::string_view text, bool& continues,
                const PieceSink& sink) {
  if (first < steps.splits.size()) {
    steps.splits[first].for_each_piece(
        text, [&](std::string_view piece) { split_from(steps, first + 1, piece, continues, sink); });
  } else if (!std::exchange(continues, false) && steps.add_prefix_space && !text.starts_with(' ')) {
    split_from(steps, first, std::string(" ").append(text), continues, sink);
  } else if (steps.words) {
    steps.words->for_each_piece(text, sink);
  } else {
    sink(text);
  }
}

/// Starts a word at each space marker, or only at the first of each run that follows one of `word_ends`.
void split_at_markers(std::string_view text, bool at_each, const std::bitset<256>& word_ends, const PieceSink& sink) {
  std::size_t start = 0;
  for (std::size_t at = 0; (at = text.find(kSpaceMarker, at + 1)) != std::string_view::npos;) {
    const std::string_view before = text.substr(0, at);
    if (!at_each && (before.ends_with(kSpaceMarker) || !word_ends[static_cast<unsigned char>(before.back())])) continue;
    sink(text.substr(start, at - start));
    start = at;
  }
  sink(text.substr(start));
}

std::string with_markers(Metaspace::Prepend prepend, std::string_view text, Start start) {
  const bool wanted = (prepend == Metaspace::Prepend::Always && start != Start::WithinText) ||
                      (prepend == Metaspace::Prepend::First && start == Start::Text);
  const bool has_one = text.starts_with(' ') || text.starts_with(kSpaceMarker);
  return normalize(wanted && !has_one ? Normalizer::MarkSpacesAndPrefix : Normalizer::MarkSpaces, text);
}

}  // namespace

void AddedTokens::add(AddedToken token) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<unsigned char>(token.content.front()));
  std::size_t node = 0;
  for (const char byte : token.content) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  trie_[node].token = std::move(token);
}

std::vector<AddedToken> AddedTokens::tokens() const {
  std::vector<AddedToken> all;
  for (const TrieNode& node : trie_)
    if (node.token) all.push_back(*node.token);
  return all;
}

const AddedToken* AddedTokens::longest_prefix(std::string_view text) const {
  if (!first_bytes_[static_cast<unsigned char>(text.front())]) return nullptr;
  const AddedToken* longest = nullptr;
  const TrieNode* node = &trie_.front();
  for (const char byte : text) {
    const auto child = node->children.find(byte);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (node->token) longest = &*node->token;
  }
  return longest;
}

std::vector<Segment> AddedTokens::split(std::string_view text) const {
  std::vector<Segment> segments;
  std::size_t done = 0;
  for (std::size_t position = 0; position < text.size();) {
    const std::size_t start = position;
    const AddedToken* token = longest_prefix(text.substr(start));
    position += token ? token->content.size() : 1;
    if (!token || (token->single_word && touches_word(text.substr(0, start), text.substr(position)))) continue;

    // A token made of white space may lie within what the one before it swallowed.
    const std::string_view before = text.substr(done, std::max(start, done) - done);
    segments.push_back(
        {.text = token->lstrip ? trim_end(before) : before, .token = token->id, .token_range = {start, position}});
    done = token->rstrip ? text.size() - trim_start(text.substr(std::max(position, done))).size() : position;
  }
  segments.push_back({.text = text.substr(done)});
  return segments;
}

std::string normalize(Normalizer normalizer, std::string_view text) {
  if (normalizer == Normalizer::None || text.empty()) return std::string(text);
  if (normalizer == Normalizer::Nfc) return to_nfc(text);
  std::string result(normalizer == Normalizer::MarkSpacesAndPrefix ? kSpaceMarker : "");
  for (std::size_t space = 0; (space = text.find(' ')) != std::string_view::npos; text.remove_prefix(space + 1))
    result.append(text.substr(0, space)).append(kSpaceMarker);
  return result.append(text);
}

void undo_normalizer(Normalizer normalizer, std::string_view original, std::string_view normalized,
                     std::span<ByteRange> ranges) {
  if (original == normalized) return;
  const std::vector<ByteRange> sources =
      normalizer == Normalizer::Nfc ? trace_nfc(original, normalized)
                                    : trace_space_markers(original, normalizer == Normalizer::MarkSpacesAndPrefix);
  for (ByteRange& range : ranges) {
    const std::size_t begin = sources[range.begin].begin;
    range = {begin, range.end > range.begin ? sources[range.end - 1].end : begin};
  }
}

void Split::for_each_piece(std::string_view text, const PieceSink& sink) const {
  std::string_view piece = text.substr(0, 0);
  bool after_delimiter = false;
  pattern.partition(text, [&](std::string_view part, bool is_match) {
    const bool is_delimiter = is_match != invert;
    if (joins(behavior, std::exchange(after_delimiter, is_delimiter), is_delimiter)) {
      piece = {piece.data(), piece.size() + part.size()};
      return;
    }
    if (!piece.empty()) sink(piece);
    piece = is_delimiter && behavior == Behavior::Removed ? std::string_view() : part;
  });
  if (!piece.empty()) sink(piece);
}

void PreTokenizer::for_each_word(std::string_view text, Start start, const PieceSink& sink) const {
  if (text.empty()) return;
  const std::string marked = metaspace ? with_markers(metaspace->prepend, text, start) : "";
  if (metaspace) text = marked;
  const bool split_at_each = metaspace && metaspace->split;
  if (split_at_each || word_ends.any()) return split_at_markers(text, split_at_each, word_ends, sink);
  bool continues = start == Start::WithinText;
  split_from(*this, 0, text, continues, sink);
}

}  // namespace fp8train::text
