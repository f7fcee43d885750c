#include "data/tokenize.hpp"

#include <exception>
#include <utility>

#include "core/check.hpp"
#include "data/hash.hpp"
#include "data/records.hpp"
#include "data/row_encoder.hpp"

namespace fp8train::data {
namespace {

constexpr std::size_t kBlockBytesPerThread = 1 << 19;

/// Cuts, drops and counts examples on their way to the file.
class ExampleSink {
 public:
  ExampleSink(const DatasetOptions& options, TokenFileWriter& writer) : options_(options), writer_(writer) {}

  void add(std::vector<Example>& row) {
    const std::int64_t used_before = counts_.used;
    for (Example& example : row) {
      if (options_.join_rows) {
        join(example);
        continue;
      }
      const bool is_truncated = std::ssize(example.input_ids) > options_.max_length;
      if (is_truncated) {
        example.input_ids.resize(options_.max_length);
        example.labels.resize(options_.max_length);
      }
      write(example, {.is_truncated = is_truncated, .continues_row = counts_.used > used_before});
    }
  }

  ExampleCounts finish() {
    if (!piece_.input_ids.empty()) write(piece_, {});
    return counts_;
  }

 private:
  void join(const Example& row) {
    for (std::int64_t begin = 0, end = 0; begin < std::ssize(row.input_ids); begin = end) {
      end = std::min(std::ssize(row.input_ids), begin + options_.max_length - std::ssize(piece_.input_ids));
      piece_.input_ids.insert(piece_.input_ids.end(), row.input_ids.begin() + begin, row.input_ids.begin() + end);
      piece_.labels.insert(piece_.labels.end(), row.labels.begin() + begin, row.labels.begin() + end);
      if (std::ssize(piece_.input_ids) == options_.max_length) write(std::exchange(piece_, {}), {});
    }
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

/// A row on its way. Faults travel with their rows, so that they surface in order.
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
  std::vector<std::string> warnings_about_rows() const { return remarks_.warnings(name_); }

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
    if (!has_rows_) fail<InputError>("{}: the file has no rows, and so no supervised tokens", name_);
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
        remarks_.add(item.row.remarks, item.record.line);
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
  RemarkTally remarks_;
  bool is_read_ = false;
  bool has_rows_ = false;
  Block to_encode_;
  Block encoded_;
};

std::int64_t size_of_file(const std::filesystem::path& file) { return InputFile(file).size(); }

}  // namespace

Tokenized tokenize(std::span<const std::filesystem::path> files, const DatasetOptions& options,
                   TokenFileWriter& writer) {
  std::int64_t total = 0;
  for (const auto& file : files) total += size_of_file(file);
  options.on_progress(0, total);

  RowEncoder encoder(options);
  ExampleSink sink(options, writer);
  Tokenized result;
  std::int64_t done = 0;
  for (const auto& file : files) {
    FilePipeline pipeline(file, encoder, sink);
    while (pipeline.advance()) options.on_progress(done + pipeline.reader().bytes_read(), total);
    done += pipeline.reader().bytes_read();
    if (const auto& warning = pipeline.reader().warning()) result.warnings.push_back(*warning);
    for (std::string& warning : pipeline.warnings_about_rows()) result.warnings.push_back(std::move(warning));
  }
  const ChatTemplate* chat_template = encoder.used_chat_template();
  result.notes = {.counts = sink.finish(),
                  .used_plain_text = encoder.used_plain_text(),
                  .used_chat_template = chat_template != nullptr,
                  .chat_template_hash = chat_template != nullptr ? hash_after(0, chat_template->identity()) : 0};
  return result;
}

}  // namespace fp8train::data
