// From data files to a Dataset.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "text/chat/template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train {

struct DatasetOptions {
  /// These two are called only if a row needs them, so that files of ids need no tokenizer. Any thread may call them,
  /// but never two at once.
  std::function<Tokenizer()> load_tokenizer;
  std::function<ChatTemplate()> load_chat_template;
  /// The files that those two read. The cache tells tokenizers apart by their contents.
  std::vector<std::filesystem::path> tokenizer_files;
  /// What the tokenizer has besides.
  std::vector<std::string> additional_special_tokens;

  /// The model's. Every id and label must be below it.
  std::int64_t vocab_size = 0;
  /// Longer examples are cut at the end.
  std::int64_t max_length = 0;
  /// Joins all rows, and cuts the result into examples of max_length.
  bool join_rows = false;
  /// Rows are preference data. Each gives two examples, the chosen and then the rejected, which the counts count alike.
  bool pairs = false;
  /// Divides the files into parts, by the index of each part's first file. No example joins rows of two parts. Empty is
  /// one part.
  std::vector<std::size_t> part_starts;
  /// Other names for the `prompt` and `completion` keys. Empty keeps the usual name.
  std::string prompt_column;
  std::string completion_column;
  /// iconv's name for the encoding of the files that have no byte order mark. Empty is UTF-8.
  std::string encoding;

  /// Where tokens are kept for later calls and other processes. Empty keeps none.
  std::filesystem::path cache;
  /// Never changes a result.
  int threads = 1;

  /// These three are called on the caller's thread. Progress is in bytes of the files.
  std::function<void(std::int64_t done, std::int64_t total)> on_progress = [](std::int64_t, std::int64_t) {};
  std::function<void(const std::string&)> on_info = [](const std::string&) {};
  std::function<void(const std::string&)> on_warning = [](const std::string&) {};
};

struct LoadedDataset {
  Dataset examples;
  ExampleCounts counts;
  /// Whether any row was text or a string prompt, and whether any was a conversation.
  bool used_plain_text = false;
  bool used_chat_template = false;

  bool used_tokenizer() const { return used_plain_text || used_chat_template; }
};

/// Reads the files in order. Throws InputError that names the file and line of the first bad row, or if no example is
/// left.
LoadedDataset load_dataset(std::span<const std::filesystem::path> files, const DatasetOptions& options);

}  // namespace fp8train
