#include "text/tokenizer/bpe.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <limits>

#include "core/check.hpp"
#include "text/unicode.hpp"

namespace fp8train::text {
namespace {

constexpr char32_t kByteValues = 256;

/// Latin-1's visible characters stand for themselves, and the other bytes take the codes from 256 on, in order.
constexpr auto kCodeOfByte = [] {
  constexpr char32_t kSoftHyphen = 0xAD;
  std::array<char32_t, kByteValues> codes{};
  char32_t next = kByteValues;
  for (char32_t byte = 0; byte < kByteValues; ++byte) {
    const bool visible = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != kSoftHyphen);
    codes[byte] = visible ? byte : next++;
  }
  return codes;
}();

constexpr int kNoByte = -1;
constexpr auto kByteOfCode = [] {
  std::array<int, std::size_t{2} * kByteValues> bytes{};
  bytes.fill(kNoByte);
  for (char32_t byte = 0; byte < kByteValues; ++byte) bytes[kCodeOfByte[byte]] = static_cast<int>(byte);
  return bytes;
}();

constexpr std::int32_t kNoSymbol = -1;
constexpr std::size_t kLongestWord = std::numeric_limits<std::int32_t>::max();

constexpr std::uint64_t pack(std::uint32_t high, std::uint32_t low) { return (std::uint64_t{high} << 32) | low; }

}  // namespace

void Vocabulary::add(const std::string& spelling, TokenId id, std::string bytes) {
  ids_.insert_or_assign(spelling, id);
  if (id >= id_limit()) bytes_.resize(std::int64_t{id} + 1);
  bytes_[id] = std::move(bytes);
}

std::optional<TokenId> Vocabulary::find(const std::string& spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view Vocabulary::bytes_of(TokenId id) const {
  return id >= 0 && id < id_limit() ? std::string_view(bytes_[id]) : std::string_view();
}

std::vector<std::string> Vocabulary::spellings() const {
  std::vector<std::string> by_id(bytes_.size());
  for (const auto& [spelling, id] : ids_) by_id[id] = spelling;
  return by_id;
}

void Alphabet::spell(std::string_view word, std::vector<TokenId>& ids) const {
  const auto spell_by_byte = [&](std::string_view text) {
    for (const unsigned char byte : text)
      if (bytes[byte] != kNoToken) ids.push_back(bytes[byte]);
  };
  if (!by_character()) return spell_by_byte(word);

  for (bool after_unknown = false; !word.empty();) {
    const Character character = first_character(word);
    const auto found = characters.find(character.code);
    if (found != characters.end()) {
      ids.push_back(found->second);
    } else if (unknown == kNoToken) {
      spell_by_byte(word.substr(0, character.size));
    } else if (!(fuse_unknown && after_unknown)) {
      ids.push_back(unknown);
    }
    after_unknown = found == characters.end();
    word.remove_prefix(character.size);
  }
}

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) append_utf8(spelling, kCodeOfByte[byte]);
  return spelling;
}

std::optional<std::string> read_spelling(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Character character = first_character(spelling);
    if (character.code >= kByteOfCode.size() || kByteOfCode[character.code] == kNoByte) return std::nullopt;
    bytes += static_cast<char>(kByteOfCode[character.code]);
    spelling.remove_prefix(character.size);
  }
  return bytes;
}

Bpe::Bpe(std::span<const Merge> merges) : slots_(std::bit_ceil(2 * merges.size() + 1)) {
  std::uint32_t rank = 0;
  for (const Merge& merge : merges) slots_[slot_of(merge.left, merge.right)] = {.merge = merge, .rank = rank++};
}

std::vector<Merge> Bpe::merges() const {
  std::vector<Slot> taken = slots_;
  std::erase_if(taken, [](const Slot& slot) { return slot.merge.merged == kNoToken; });
  std::ranges::sort(taken, {}, &Slot::rank);
  std::vector<Merge> merges(taken.size());
  std::ranges::transform(taken, merges.begin(), &Slot::merge);
  return merges;
}

std::size_t Bpe::slot_of(TokenId left, TokenId right) const {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15ULL;
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t index = (pack(left, right) * kGoldenRatio) >> 32;; ++index) {
    const Merge& merge = slots_[index & mask].merge;
    if (merge.merged == kNoToken || (merge.left == left && merge.right == right)) return index & mask;
  }
}

void Bpe::Encoder::merge_word(std::vector<TokenId>& ids, std::size_t first) {
  const std::size_t size = ids.size() - first;
  if (size < 2) return;
  if (size > kLongestWord) fail<InputError>("a word of {} characters is too long to tokenize", size);
  symbols_.clear();
  for (const TokenId id : std::span(ids).subspan(first)) {
    const auto index = static_cast<std::int32_t>(symbols_.size());
    symbols_.push_back({.id = id, .previous = index - 1, .next = index + 1});
  }
  ids.resize(first);
  symbols_.back().next = kNoSymbol;

  for (std::int32_t index = 0; index != kNoSymbol; index = symbols_[index].next) propose(index);
  while (!candidates_.empty()) {
    std::pop_heap(candidates_.begin(), candidates_.end(), std::greater{});
    const std::uint64_t best = candidates_.back();
    candidates_.pop_back();
    merge(static_cast<std::int32_t>(best), static_cast<std::uint32_t>(best >> 32));
  }
  for (std::int32_t index = 0; index != kNoSymbol; index = symbols_[index].next) ids.push_back(symbols_[index].id);
}

void Bpe::Encoder::propose(std::int32_t left) {
  if (left == kNoSymbol || symbols_[left].next == kNoSymbol) return;
  const Slot& slot = bpe_.slots_[bpe_.slot_of(symbols_[left].id, symbols_[symbols_[left].next].id)];
  if (slot.merge.merged == kNoToken) return;
  candidates_.push_back(pack(slot.rank, left));
  std::push_heap(candidates_.begin(), candidates_.end(), std::greater{});
}

void Bpe::Encoder::merge(std::int32_t left, std::uint32_t rank) {
  // Either symbol may have been merged with another since this pair was proposed.
  Symbol& symbol = symbols_[left];
  if (symbol.id == kNoToken || symbol.next == kNoSymbol) return;
  Symbol& right = symbols_[symbol.next];
  const Slot& slot = bpe_.slots_[bpe_.slot_of(symbol.id, right.id)];
  if (slot.merge.merged == kNoToken || slot.rank != rank) return;

  symbol.id = slot.merge.merged;
  symbol.next = right.next;
  right.id = kNoToken;
  if (symbol.next != kNoSymbol) symbols_[symbol.next].previous = left;
  propose(symbol.previous);
  propose(left);
}

}  // namespace fp8train::text
