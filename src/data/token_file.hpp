// Examples on disk, in a form that is used through a memory map.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "io/files.hpp"

namespace fp8train::data {

/// What tokenizing found besides the examples.
struct TokenStats {
  ExampleCounts counts;
  bool used_plain_text = false;
  bool used_chat_template = false;
  /// A hash of ChatTemplate::identity(), if one was used.
  std::uint64_t chat_template_hash = 0;
};

/// The file holds each example's ids and labels, then an entry for each, the parts' starts, warnings, and then a
/// trailer. An id has 2 to 4 bytes, as the vocabulary needs. A label has one bit, unless one is neither its id nor
/// unsupervised.
class TokenFile {
 public:
  struct Entry {
    std::int64_t offset;
    std::int32_t length;
    std::int32_t targets;
  };

  /// Null if the file is absent, damaged or of another format. This reads all of it once.
  static std::shared_ptr<const TokenFile> open(const std::filesystem::path& path);

  std::span<const Entry> entries() const { return entries_; }
  Example example(std::int64_t index) const;
  ExampleFlags flags(std::int64_t index) const;
  std::size_t part(std::int64_t index) const;

  const TokenStats& stats() const { return stats_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  /// A hash of the examples, which does not depend on how they are stored.
  std::uint64_t fingerprint() const { return fingerprint_; }

 private:
  std::shared_ptr<const unsigned char> bytes_;
  std::span<const Entry> entries_;
  std::span<const std::int64_t> part_starts_;
  int id_size_ = 0;
  TokenStats stats_;
  std::vector<std::string> warnings_;
  std::uint64_t fingerprint_ = 0;
};

/// The file appears atomically on commit(). Only the entries wait in memory. Failures to write throw Error.
class TokenFileWriter {
 public:
  TokenFileWriter(const std::filesystem::path& path, std::int64_t vocab_size);

  void add(const Example& example, ExampleFlags flags);
  /// What is added from now on belongs to the next part.
  void start_part() { part_starts_.push_back(std::ssize(entries_)); }
  void commit(const TokenStats& stats, std::span<const std::string> warnings);

 private:
  void append_ids(std::span<const TokenId> ids);
  void append(std::span<const std::byte> bytes);
  void write_full_chunks();
  std::int64_t size() const { return written_ + std::ssize(pending_); }

  AtomicFile file_;
  int id_size_ = 0;
  std::vector<TokenFile::Entry> entries_;
  std::vector<std::int64_t> part_starts_;  ///< Of each part but the first.
  std::string pending_;
  std::int64_t written_ = 0;
  std::uint64_t checksum_ = 0;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace fp8train::data
