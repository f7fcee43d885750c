#include "data/load_dataset.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <exception>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/check.hpp"
#include "data/hash.hpp"
#include "data/records.hpp"
#include "data/row_encoder.hpp"
#include "data/token_cache.hpp"
#include "data/token_file.hpp"

namespace fp8train::data {
namespace {

struct Tokenized {
  TokenStats stats;
  std::vector<std::string> warnings;
};

constexpr std::size_t kBlockBytesPerThread = 1 << 19;
/// A data set may have thousands of shards, all with the same unused key.
constexpr int kMostFilesWarnedOfAlike = 3;

/// Cuts, drops and counts examples on their way to the file.
class ExampleSink {
 public:
  ExampleSink(const DatasetOptions& options, TokenFileWriter& writer) : options_(options), writer_(writer) {}

  void add(std::vector<Example>& row) {
    if (options_.pairs) {
      add_pair(row.at(0), row.at(1));
      return;
    }
    const std::int64_t used_before = counts_.used;
    for (Example& example : row) {
      if (options_.join_rows) {
        join(example);
      } else {
        const bool is_truncated = cut(example);
        write(example, {.is_truncated = is_truncated, .continues_row = counts_.used > used_before});
      }
    }
  }

  void start_part() {
    write_last_piece();
    writer_.start_part();
  }

  ExampleCounts finish() {
    write_last_piece();
    return counts_;
  }

 private:
  /// Returns whether the example was too long.
  bool cut(Example& example) const {
    if (std::ssize(example.input_ids) <= options_.max_length) return false;
    example.input_ids.resize(options_.max_length);
    example.labels.resize(options_.max_length);
    return true;
  }

  /// Both sides are kept, or neither. Sides that do not differ within max_length state no preference.
  void add_pair(Example& chosen, Example& rejected) {
    const bool is_chosen_cut = cut(chosen);
    const bool is_truncated = cut(rejected) || is_chosen_cut;
    if (chosen.targets() == 0 || rejected.targets() == 0 || chosen == rejected) chosen = rejected = {};
    write(chosen, {.is_truncated = is_truncated});
    write(rejected, {.is_truncated = is_truncated, .continues_row = true});
  }

  void join(const Example& row) {
    for (std::int64_t begin = 0, end = 0; begin < std::ssize(row.input_ids); begin = end) {
      end = std::min(std::ssize(row.input_ids), begin + options_.max_length - std::ssize(piece_.input_ids));
      piece_.input_ids.insert(piece_.input_ids.end(), row.input_ids.begin() + begin, row.input_ids.begin() + end);
      piece_.labels.insert(piece_.labels.end(), row.labels.begin() + begin, row.labels.begin() + end);
      if (std::ssize(piece_.input_ids) == options_.max_length) write(std::exchange(piece_, {}), {});
    }
  }

  void write_last_piece() {
    if (!piece_.input_ids.empty()) write(std::exchange(piece_, {}), {});
  }

  void write(const Example& example, ExampleFlags flags) {
    ++counts_.read;
    if (example.targets() == 0) {
      ++counts_.dropped;
      return;
    }
    writer_.add(example, flags);
    ++counts_.used;
    if (flags.is_truncated) ++counts_.truncated;
  }

  const DatasetOptions& options_;
  TokenFileWriter& writer_;
  Example piece_;  ///< What is joined so far.
  ExampleCounts counts_;
};

/// A row in the pipeline. Errors are kept with their rows, so that they surface in order.
struct Item {
  Record record;
  EncodedRow row;
  std::exception_ptr fault;
};

using Block = std::vector<Item>;

/// Works on three blocks of rows at a time: one is read, one is encoded and one is written.
class FilePipeline {
 public:
  FilePipeline(const std::filesystem::path& file, RowEncoder& encoder, ExampleSink& sink)
      : name_(file.string()),
        encoder_(encoder),
        sink_(sink),
        reader_(file, {.is_header = [&encoder](auto names) { return encoder.knows_columns(names); },
                       .needed_columns = encoder.needed_keys(),
                       .text_is_one_document = encoder.options().join_rows,
                       .encoding = encoder.options().encoding}) {}

  const RecordReader& reader() const { return reader_; }
  std::vector<std::string> warnings_about_rows() const { return warnings_.warnings(name_); }
  const std::set<RowWarning>& kinds_of_warning() const { return kinds_of_warning_; }

  /// Returns whether there is more to do.
  bool advance() {
    Block read;
    std::exception_ptr fault;
#pragma omp parallel num_threads(encoder_.options().threads) default(shared)
    {
#pragma omp single nowait
      read = read_block();
#pragma omp single nowait
      fault = write_block(encoded_);
#pragma omp for schedule(dynamic) nowait
      for (Item& item : to_encode_) encode(item);
    }
    if (fault) std::rethrow_exception(fault);
    encoded_ = std::exchange(to_encode_, std::move(read));
    // An empty text is a mistake, but a data set may well have an empty shard.
    if (!has_rows_ && reader_.is_text())
      fail<InputError>("{}: the file has no rows, and so no supervised tokens", name_);
    return !encoded_.empty() || !to_encode_.empty();
  }

 private:
  Block read_block() {
    Block block;
    try {
      for (std::size_t bytes = 0; !is_read_ && bytes < kBlockBytesPerThread * encoder_.options().threads;) {
        std::optional<Record> record = reader_.next();
        is_read_ = !record;
        if (is_read_) break;
        bytes += record->bytes();
        block.push_back({.record = *std::move(record)});
      }
    } catch (...) {
      block.push_back({.fault = std::current_exception()});
      is_read_ = true;
    }
    has_rows_ = has_rows_ || !block.empty();
    return block;
  }

  void encode(Item& item) {
    try {
      if (!item.fault) item.row = encoder_.encode(std::exchange(item.record, {.line = item.record.line}), name_);
    } catch (...) {
      item.fault = std::current_exception();
    }
  }

  std::exception_ptr write_block(Block& block) {
    try {
      for (Item& item : block) {
        if (item.fault) return item.fault;
        sink_.add(item.row.examples);
        warnings_.add(item.row.warnings, item.record.line);
        for (const auto& warning : item.row.warnings) kinds_of_warning_.insert(warning.first);
      }
    } catch (...) {
      return std::current_exception();
    }
    return nullptr;
  }

  std::string name_;
  RowEncoder& encoder_;
  ExampleSink& sink_;
  RecordReader reader_;
  RowWarningCounter warnings_;
  std::set<RowWarning> kinds_of_warning_;
  bool is_read_ = false;
  bool has_rows_ = false;
  Block to_encode_;
  Block encoded_;
};

/// Adds the files' examples to `writer` in order. Whatever the threads, the fault that is thrown is the first.
Tokenized tokenize(std::span<const std::filesystem::path> files, const DatasetOptions& options,
                   TokenFileWriter& writer) {
  std::int64_t total = 0;
  for (const auto& file : files) total += InputFile(file).size();
  options.on_progress(0, total);

  RowEncoder encoder(options);
  ExampleSink sink(options, writer);
  Tokenized result;
  std::int64_t done = 0;
  std::map<std::set<RowWarning>, int> files_warned_of;
  int files_passed_over = 0;
  for (std::size_t index = 0; index < files.size(); ++index) {
    if (index > 0 && std::ranges::binary_search(options.part_starts, index)) sink.start_part();
    FilePipeline pipeline(files[index], encoder, sink);
    while (pipeline.advance()) options.on_progress(done + pipeline.reader().bytes_read(), total);
    done += pipeline.reader().bytes_read();
    if (const auto& warning = pipeline.reader().warning()) result.warnings.push_back(*warning);
    if (pipeline.kinds_of_warning().empty()) continue;
    if (++files_warned_of[pipeline.kinds_of_warning()] > kMostFilesWarnedOfAlike) {
      ++files_passed_over;
      continue;
    }
    for (std::string& warning : pipeline.warnings_about_rows()) result.warnings.push_back(std::move(warning));
  }
  if (files_passed_over > 0)
    result.warnings.push_back(fmt::format("such warnings apply to {} more of the files", files_passed_over));
  const ChatTemplate* chat_template = encoder.used_chat_template();
  result.stats = {.counts = sink.finish(),
                  .used_plain_text = encoder.used_plain_text(),
                  .used_chat_template = chat_template != nullptr,
                  .chat_template_hash = chat_template != nullptr ? hash_after(0, chat_template->identity()) : 0};
  return result;
}

}  // namespace
}  // namespace fp8train::data

namespace fp8train {
namespace {

namespace fs = std::filesystem;

std::uint64_t hash_file_after(std::uint64_t hash, const fs::path& path) {
  const InputFile file(path);
  hash = data::hash_after(hash, std::array{file.size()});
  for (std::int64_t offset = 0; offset < file.size(); offset += data::kHashedChunk)
    hash = data::hash_after(hash, file.read_string(offset, data::kHashedChunk));
  return hash;
}

/// Changes when a file is written to.
std::string stamp_of(const fs::path& path) {
  std::error_code ignored;
  return fmt::format("{} {}", fs::file_size(path, ignored),
                     fs::last_write_time(path, ignored).time_since_epoch().count());
}

/// Covers all that decides the tokens and the warnings. Two builds of one version may differ, so the program counts.
std::uint64_t cache_key(std::span<const fs::path> files, const DatasetOptions& options) {
  std::uint64_t key = 0;
  for (const std::string& part : {std::string(FP8TRAIN_VERSION), stamp_of("/proc/self/exe"), options.prompt_column,
                                  options.completion_column, options.encoding,
                                  fmt::format("{} {} {} {} {}", options.vocab_size, options.max_length,
                                              options.join_rows, options.pairs, files.size())})
    key = data::hash_after(key, part);
  key = data::hash_after(key, options.part_starts);
  for (const fs::path& file : files) key = hash_file_after(data::hash_after(key, file.string()), file);
  for (const fs::path& file : options.tokenizer_files)
    key = hash_file_after(data::hash_after(key, file.filename().string()), file);
  for (const std::string& token : options.additional_special_tokens) key = data::hash_after(key, token);
  return key;
}

void write_token_file(const fs::path& path, std::span<const fs::path> files, std::span<const std::string> stamps,
                      const DatasetOptions& options) {
  data::TokenFileWriter writer(path, options.vocab_size);
  const auto [stats, warnings] = data::tokenize(files, options, writer);
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (stamp_of(files[i]) != stamps[i])
      fail<InputError>("{}: the file changed while it was read; start again once it is complete", files[i].string());
  }
  if (stats.counts.used == 0) {
    for (const std::string& warning : warnings) options.on_warning(warning);  // They may hold the reason.
    const std::string names = fmt::format("{}", fmt::join(std::vector<std::string>(files.begin(), files.end()), ", "));
    if (stats.counts.read == 0 && warnings.empty())
      fail<InputError>("{}: there are no rows, and so no supervised tokens", names);
    fail<InputError>(
        "{}: no example has a supervised token after its first and within max_length ({} read, max_length {}); "
        "raise max_length, or check the labels and roles",
        names, stats.counts.read, options.max_length);
  }
  writer.commit(stats, warnings);
}

}  // namespace

LoadedDataset load_dataset(std::span<const fs::path> files, const DatasetOptions& options) {
  if (files.empty() || options.vocab_size < 1 || options.max_length < 1 || options.threads < 1) {
    fail<UsageError>(
        "load_dataset: the number of files ({}), vocab_size ({}), max_length ({}) and threads ({}) must be positive",
        files.size(), options.vocab_size, options.max_length, options.threads);
  }
  std::vector<std::string> stamps;
  for (const fs::path& file : files) stamps.push_back(stamp_of(file));

  // A template may print the date, which its files do not tell.
  const auto is_current = [&](const data::TokenFile& file) {
    return !file.stats().used_chat_template ||
           file.stats().chat_template_hash == data::hash_after(0, options.load_chat_template().identity());
  };
  const std::shared_ptr<const data::TokenFile> file =
      data::open_or_write({.folder = options.cache,
                           .key = options.cache.empty() ? 0 : cache_key(files, options),
                           .is_current = is_current,
                           .write = [&](const fs::path& path) { write_token_file(path, files, stamps, options); },
                           .on_info = options.on_info,
                           .on_warning = options.on_warning});
  for (const std::string& warning : file->warnings()) options.on_warning(warning);
  return {.examples = Dataset(file),
          .counts = file->stats().counts,
          .used_plain_text = file->stats().used_plain_text,
          .used_chat_template = file->stats().used_chat_template};
}

}  // namespace fp8train
