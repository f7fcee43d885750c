#include "data/token_file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstring>

#include "core/check.hpp"
#include "data/hash.hpp"
#include "io/files.hpp"

namespace fp8train::data {
namespace {

static_assert(std::endian::native == std::endian::little, "ids are stored and hashed by their low bytes");

constexpr std::uint64_t kFormat = 0x33'73'6E'65'6B'6F'74'38;  // "8tokens3"
constexpr int kSmallestIdSize = 2;

/// An example's first byte. Without either of the first two, every label equals its id.
constexpr unsigned kHasMask = 1;
constexpr unsigned kHasLabels = 2;
constexpr unsigned kIsTruncated = 4;
constexpr unsigned kContinuesRow = 8;

/// Only the checksum of all that comes before follows it.
struct Trailer {
  std::uint64_t format = kFormat;
  std::int64_t id_size = 0;
  std::int64_t entries_offset = 0;
  std::int64_t parts_offset = 0;
  std::int64_t warnings_offset = 0;
  std::uint64_t fingerprint = 0;
  ExampleCounts counts;
  std::int64_t used_plain_text = 0;
  std::int64_t used_chat_template = 0;
  std::uint64_t chat_template_hash = 0;
};

/// What stands for kIgnoreLabel: all bits set.
constexpr std::uint32_t largest_stored(int id_size) { return UINT32_MAX >> CHAR_BIT * (sizeof(TokenId) - id_size); }

std::vector<TokenId> read_ids(const unsigned char* bytes, std::size_t count, int id_size) {
  std::vector<TokenId> ids(count);
  for (TokenId& id : ids) {
    std::uint32_t value = 0;
    for (int byte = 0; byte < id_size; ++byte) value |= std::uint32_t{*bytes++} << CHAR_BIT * byte;
    id = value == largest_stored(id_size) ? kIgnoreLabel : static_cast<TokenId>(value);
  }
  return ids;
}

unsigned label_form(const Example& example) {
  if (example.labels == example.input_ids) return 0;
  const bool is_mask = std::ranges::equal(example.labels, example.input_ids, [](TokenId label, TokenId id) {
    return label == id || label == kIgnoreLabel;
  });
  return is_mask ? kHasMask : kHasLabels;
}

bool has_right_checksum(const MappedFile& file) {
  std::uint64_t stored = 0;
  const std::span bytes = file.bytes().first(file.bytes().size() - sizeof(stored));
  std::memcpy(&stored, bytes.data() + bytes.size(), sizeof(stored));
  std::uint64_t checksum = 0;
  for (std::size_t offset = 0; offset < bytes.size(); offset += kHashedChunk) {
    const std::span chunk = bytes.subspan(offset, std::min<std::size_t>(kHashedChunk, bytes.size() - offset));
    checksum = hash_after(checksum, chunk);
    file.release(chunk);
  }
  return checksum == stored;
}

}  // namespace

std::shared_ptr<const TokenFile> TokenFile::open(const std::filesystem::path& path) {
  const std::shared_ptr<const MappedFile> mapped = MappedFile::open(path);
  Trailer trailer;
  constexpr std::size_t kEndSize = sizeof(Trailer) + sizeof(std::uint64_t);
  if (!mapped || mapped->bytes().size() < kEndSize || !has_right_checksum(*mapped)) return nullptr;
  const std::span bytes = mapped->bytes().first(mapped->bytes().size() - kEndSize);
  std::memcpy(&trailer, bytes.data() + bytes.size(), sizeof(Trailer));
  if (trailer.format != kFormat) return nullptr;

  auto file = std::make_shared<TokenFile>();
  file->bytes_ = {mapped, bytes.data()};
  file->entries_ = {reinterpret_cast<const Entry*>(bytes.data() + trailer.entries_offset),
                    static_cast<std::size_t>(trailer.counts.used)};
  file->part_starts_ = {reinterpret_cast<const std::int64_t*>(bytes.data() + trailer.parts_offset),
                        (trailer.warnings_offset - trailer.parts_offset) / sizeof(std::int64_t)};
  file->id_size_ = static_cast<int>(trailer.id_size);
  file->stats_ = {.counts = trailer.counts,
                  .used_plain_text = trailer.used_plain_text != 0,
                  .used_chat_template = trailer.used_chat_template != 0,
                  .chat_template_hash = trailer.chat_template_hash};
  file->fingerprint_ = trailer.fingerprint;
  for (std::size_t at = trailer.warnings_offset; at < bytes.size(); at += file->warnings_.back().size() + 1)
    file->warnings_.emplace_back(reinterpret_cast<const char*>(bytes.data() + at));
  return file;
}

Example TokenFile::example(std::int64_t index) const {
  const std::size_t length = entries_[index].length;
  const unsigned char* next = bytes_.get() + entries_[index].offset;
  const unsigned flags = *next++;
  Example example{.input_ids = read_ids(next, length, id_size_)};
  next += length * id_size_;
  example.labels = (flags & kHasLabels) != 0 ? read_ids(next, length, id_size_) : example.input_ids;
  if ((flags & kHasMask) == 0) return example;
  for (std::size_t i = 0; i < length; ++i) {
    if ((next[i / CHAR_BIT] >> i % CHAR_BIT & 1) == 0) example.labels[i] = kIgnoreLabel;
  }
  return example;
}

ExampleFlags TokenFile::flags(std::int64_t index) const {
  const unsigned bits = bytes_.get()[entries_[index].offset];
  return {.is_truncated = (bits & kIsTruncated) != 0, .continues_row = (bits & kContinuesRow) != 0};
}

std::size_t TokenFile::part(std::int64_t index) const {
  return std::ranges::upper_bound(part_starts_, index) - part_starts_.begin();
}

TokenFileWriter::TokenFileWriter(const std::filesystem::path& path, std::int64_t vocab_size)
    : file_(path), id_size_(kSmallestIdSize) {
  while (std::cmp_less(id_size_, sizeof(TokenId)) && vocab_size > largest_stored(id_size_)) ++id_size_;
}

void TokenFileWriter::add(const Example& example, ExampleFlags flags) {
  entries_.push_back({.offset = size(),
                      .length = static_cast<std::int32_t>(example.input_ids.size()),
                      .targets = static_cast<std::int32_t>(example.targets())});
  fingerprint_ = hash_after(hash_after(fingerprint_, example.input_ids), example.labels);

  const unsigned form = label_form(example);
  pending_ +=
      static_cast<char>(form | (flags.is_truncated ? kIsTruncated : 0) | (flags.continues_row ? kContinuesRow : 0));
  append_ids(example.input_ids);
  if (form == kHasLabels) append_ids(example.labels);
  if (form == kHasMask) {
    std::vector<std::byte> mask((example.labels.size() + CHAR_BIT - 1) / CHAR_BIT);
    for (std::size_t i = 0; i < example.labels.size(); ++i) {
      if (example.labels[i] != kIgnoreLabel) mask[i / CHAR_BIT] |= std::byte{1} << i % CHAR_BIT;
    }
    append(mask);
  }
  write_full_chunks();
}

void TokenFileWriter::commit(const TokenStats& stats, std::span<const std::string> warnings) {
  while (size() % alignof(TokenFile::Entry) != 0) pending_ += '\0';
  Trailer trailer{.id_size = id_size_,
                  .entries_offset = size(),
                  .fingerprint = fingerprint_,
                  .counts = stats.counts,
                  .used_plain_text = stats.used_plain_text ? 1 : 0,
                  .used_chat_template = stats.used_chat_template ? 1 : 0,
                  .chat_template_hash = stats.chat_template_hash};
  for (const TokenFile::Entry& entry : entries_) {
    append(std::as_bytes(std::span(&entry, 1)));
    write_full_chunks();
  }
  trailer.parts_offset = size();
  for (const std::int64_t& start : part_starts_) append(std::as_bytes(std::span(&start, 1)));
  trailer.warnings_offset = size();
  for (const std::string& warning : warnings) pending_ += warning + '\0';
  append(std::as_bytes(std::span(&trailer, 1)));
  write_full_chunks();

  const std::array checksum = {pending_.empty() ? checksum_ : hash_after(checksum_, pending_)};
  append(std::as_bytes(std::span(checksum)));
  file_.write(pending_);
  file_.commit();
}

void TokenFileWriter::append_ids(std::span<const TokenId> ids) {
  const std::size_t begin = pending_.size();
  pending_.resize(begin + ids.size() * id_size_);
  char* next = pending_.data() + begin;
  for (const TokenId id : ids) {
    const std::uint32_t value = id == kIgnoreLabel ? UINT32_MAX : id;
    for (int byte = 0; byte < id_size_; ++byte) *next++ = static_cast<char>(value >> CHAR_BIT * byte);
  }
}

void TokenFileWriter::append(std::span<const std::byte> bytes) {
  pending_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

void TokenFileWriter::write_full_chunks() {
  std::string_view rest = pending_;
  for (; std::ssize(rest) >= kHashedChunk; rest.remove_prefix(kHashedChunk)) {
    const std::string_view chunk = rest.substr(0, kHashedChunk);
    checksum_ = hash_after(checksum_, chunk);
    file_.write(chunk);
    written_ += kHashedChunk;
  }
  pending_.erase(0, pending_.size() - rest.size());
}

}  // namespace fp8train::data
